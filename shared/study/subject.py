"""What a package tells the study runner about its runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..options import RunOptions
from ..storage.run_folder import Json

# In a study's folder, for what its runs hand to each other. It goes once all have ended.
SCRATCH = ".scratch"


@dataclass(frozen=True)
class Effort:
    """A run writes about `records` records, of `seconds` each on one core. It is a guess if the run can stop early.

    Runs of one `family` can take work from each other, and so had better not go at the same time. Those that
    `share_stacks` go in one process.
    """

    records: int
    seconds: float
    guessed: bool = False
    family: str = ""
    share_stacks: bool = False


# Given a cell's options and a way to make a spec of any, the cells that it stands for: their labels and options.
Unfold = Callable[[Json, Callable[[Json], Any]], list[tuple[Json, Json]]]


class Subject(Protocol):
    kind: str
    spec: type[RunOptions]
    analyses: tuple[str, ...]
    can_tune: bool  # Its summary has a validation accuracy, which test rows have no part in.

    def locate(self, options: Json, folder: Path) -> Json:
        """The options, with paths taken from the study file's folder."""

    def identify(self, spec: Any) -> tuple[str, Json]:
        """Check all that a run needs. Returns a label, and what makes two runs the same."""

    def check(self, analysis: str, cells: list[tuple[str, Json, Any]]) -> None:
        """Refuse cells, each a part, labels and a spec, that the analysis would misread."""

    def effort(self, spec: Any) -> Effort:
        """Measured on a few steps."""

    def write_report_data(self, spec: Any, analysis: str, folder: Path) -> None:
        """Store what the report needs beside the runs."""

    def execute(self, spec: Any) -> None:
        """Start or resume the run in `spec.out`."""
