"""The interface through which a study checks, times and executes one package's runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..options import RunOptions
from ..storage.run_folder import Json

# The folder, inside a study's, through which its runs hand work to each other. It is deleted once all have ended.
SCRATCH = ".scratch"

# A cell as an analysis checks it: its part, its label on each axis, and the spec of its run.
CellSpec = tuple[str, Json, Any]


@dataclass(frozen=True)
class CostEstimate:
    """How long a run will take, and what the scheduler must know to place it.

    Attributes:
        records: About how many record files the run writes. The scheduler counts them to follow its progress.
        seconds_per_record: The time for each, on one core.
        can_stop_early: Whether `records` is only a guess.
        prefix_group: Runs of one group can reuse each other's first rounds, so they should not run at the same time.
        uses_gpu: Whether the run trains on this machine's GPU.
        shares_stacks: Whether the run can train together with others, in one process.
    """

    records: int
    seconds_per_record: float
    can_stop_early: bool = False
    prefix_group: str = ""
    uses_gpu: bool = False
    shares_stacks: bool = False


class RunAdapter(ABC):
    """Connects one package's runs to the study runner. It is pickled for processes that are not forked.

    Attributes:
        kind: The package's name, for messages.
        spec: The class of a run's options.
        analyses: The values that a study file may give to `analysis`.
        can_tune: Whether a run's summary has validation scores, in which test rows have no part.
        on_cluster: Whether the runs execute on other machines, so that this one's hardware must not count.
    """

    kind: str
    spec: type[RunOptions]
    analyses: tuple[str, ...] = ()
    can_tune = False
    on_cluster = False

    @abstractmethod
    def resolve_paths(self, options: Json, folder: Path) -> Json:
        """Return the options, with relative paths taken from the study file's folder."""

    @abstractmethod
    def identify(self, spec: Any) -> tuple[str, Json]:
        """Load and check all that a run needs. Return a label for its folder, and what makes two runs the same."""

    @abstractmethod
    def estimate_cost(self, spec: Any) -> CostEstimate:
        """Estimate a run's cost by timing a few steps."""

    @abstractmethod
    def execute(self, spec: Any, precision: str) -> None:
        """Start or resume the run in `spec.out`, in the study's precision: "fp32" or "bf16"."""

    def expand(self, options: Json, build_spec: Callable[[Json], Any]) -> list[tuple[Json, Json]]:
        """Return the extra labels and the options of each cell that a shorthand in `options` stands for."""
        return [({}, options)]

    def check_layout(self, analysis: str, cells: list[CellSpec]) -> None:
        """Raise an `InputError` if the analysis would misread these cells."""
        return

    def usable(self, analysis: str, cells: list[CellSpec]) -> list[bool]:
        """Say for each cell whether the analysis can use it. The others are not run."""
        return [True] * len(cells)

    def allows_bf16(self, spec: Any) -> bool:
        """Return whether the run's options leave the precision open."""
        return False

    def prefers_bf16(self, spec: Any) -> bool:
        """Return whether the run, on its own and on this machine, would train in bf16."""
        return False

    def write_report_data(self, spec: Any, analysis: str, folder: Path) -> None:
        """Store anything that the report needs besides the runs."""
        return
