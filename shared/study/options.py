"""The options of the study command itself. It also takes those of a run."""

from pydantic import Field

from ..options import RunOptions, Texts


class StudyOptions(RunOptions):
    """Which version of a study to run, how much of it, and where."""

    seed: int = Field(0, ge=0, lt=2**62, description="Added to each of the study's seeds.")
    quick: bool = Field(False, description="Run the study's small version, which shows the report and proves nothing.")
    only: Texts = Field(
        default_factory=list,
        exclude=True,
        description="Run only these cells for now, as part=NAME, seed=0 or AXIS=LABEL,LABEL; repeatable.",
    )
    ray: str | None = Field(
        None, min_length=1, exclude=True, description="Spread the runs over the Ray cluster at this HOST:PORT."
    )
    dry_run: bool = Field(False, exclude=True, description="Check every cell and estimate the time, but train nothing.")
