"""What the study command takes, beside the options of a run."""

from pydantic import Field

from ..options import RunOptions


class StudyOptions(RunOptions):
    seed: int = Field(0, ge=0, lt=2**62, description="Added to each of the study's seeds.")
    quick: bool = Field(False, description="Run the study's small version, which shows the report and proves nothing.")
    dry_run: bool = Field(False, exclude=True, description="Check every cell and estimate the time, but train nothing.")
