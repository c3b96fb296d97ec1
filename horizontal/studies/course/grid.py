"""The layout that the course analysis needs, and its federated cells by alpha and strategy."""

from dataclasses import dataclass

import pandas as pd

from ....shared.errors import InputError
from ....shared.storage.run_folder import Json
from ....shared.study.adapter import CellSpec
from ....shared.study.records import StudyRecords
from ....shared.study.rows import by_seed
from ...spec import Spec
from ...strategies.registry import BASELINES, BUILT_IN, DEFAULT

FEDERATED_PART = "federated"
# The parts that hold the baselines are named after their strategies.
POOLED_PART = next(name for name, strategy in BASELINES.items() if strategy.pools_data)
ALONE_PART = next(name for name, strategy in BASELINES.items() if not strategy.pools_data)
# The other strategies are compared with the default one.
REFERENCE = DEFAULT
REFERENCE_TITLE = BUILT_IN[DEFAULT].__name__


def require_layout(cells: list[CellSpec]) -> None:
    """Refuse a study whose parts and axes the course analysis would misread."""
    has_federated_part = any(part == FEDERATED_PART for part, _, _ in cells)
    if not has_federated_part or not all(_fits_layout(*cell) for cell in cells):
        raise InputError(
            f"The course analysis needs a part {FEDERATED_PART} whose only axes are strategy and a Dirichlet alpha, "
            f"and allows the parts {POOLED_PART} and {ALONE_PART}, each with that strategy. Leave out any --strategy "
            "or --partition, or run a copy of the file (--show) without its analysis line."
        )


def _fits_layout(part: str, labels: Json, spec: Spec) -> bool:
    if part in (POOLED_PART, ALONE_PART):
        return spec.strategy == part
    alpha_applies = labels.get("alpha") == spec.alpha and "alpha" not in spec.unused()
    return part == FEDERATED_PART and labels.keys() == {"alpha", "strategy"} and alpha_applies and not spec.is_baseline


@dataclass(frozen=True)
class CourseGrid:
    """The federated cells of a course study.

    Attributes:
        alphas: The Dirichlet concentrations, from the least skew to the most.
        strategies: The labels on the strategy axis.
        cells: For each (alpha, strategy), its rows of the study's summary, one per seed.
    """

    alphas: list[float]
    strategies: list[str]
    cells: dict[tuple[float, str], list[Json]]

    @classmethod
    def from_study(cls, study: StudyRecords) -> "CourseGrid":
        """Collect the cells of a study's federated part."""
        groups = [group for group in study.groups() if group.part == FEDERATED_PART]
        cells = {(group.labels["alpha"], group.labels["strategy"]): group.rows for group in groups}
        alphas = sorted({alpha for alpha, _ in cells}, reverse=True)
        return cls(alphas, list(dict.fromkeys(strategy for _, strategy in cells)), cells)

    @property
    def personalized(self) -> list[str]:
        """The strategies that give each client a model of its own."""
        return self.strategies_with("personalized_accuracy")

    @property
    def alternatives(self) -> list[str]:
        """The strategies to compare with the reference. There are none if the study lacks the reference."""
        return [name for name in self.strategies if name != REFERENCE] if REFERENCE in self.strategies else []

    def strategies_with(self, measure: str) -> list[str]:
        """Return the strategies of which some finished run has this measure."""
        return [name for name in self.strategies if any(self.scores(a, name, measure).count() for a in self.alphas)]

    def scores(self, alpha: float, strategy: str, measure: str = "test_accuracy") -> "pd.Series[float]":
        """Return one cell's measure by seed."""
        return by_seed(self.cells[alpha, strategy], measure)

    def mean_over_alphas(self, strategy: str, measure: str = "test_accuracy") -> "pd.Series[float]":
        """Return a strategy's measure by seed, as the mean over all alphas. A seed that lacks one alpha gets NaN."""
        by_alpha = pd.concat([self.scores(alpha, strategy, measure) for alpha in self.alphas], axis=1)
        return by_alpha.mean(axis=1, skipna=False)

    def incomplete(self, alphas: list[float]) -> dict[str, str]:
        """Return the strategies that lack a result at one of these alphas, each with the status of those runs."""
        incomplete = {}
        for name in self.strategies:
            statuses = {row["status"] for alpha in alphas for row in self.cells[alpha, name]} - {"finished"}
            if statuses:
                incomplete[name] = " or ".join(sorted(statuses))
        return incomplete
