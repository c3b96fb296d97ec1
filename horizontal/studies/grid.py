"""The finished alpha × strategy cells of a course study, as tables with a row a seed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from ...shared.records import Json

if TYPE_CHECKING:
    from .result import Study

PART, REFERENCE = "federated", "fedavg"


@dataclass(frozen=True)
class Grid:
    """`alphas` run from the least skew to the most. `cells` has the summary's rows, one a seed."""

    alphas: list[float]
    strategies: list[str]
    cells: dict[tuple[float, str], list[Json]]

    @classmethod
    def of(cls, study: "Study") -> "Grid | None":
        """None unless the study has a federated part with just these two axes."""
        groups = [(labels, rows) for part, labels, rows in study.groups() if part == PART]
        if not groups or any(
            labels.keys() != {"alpha", "strategy"} or isinstance(labels["alpha"], str) for labels, _ in groups
        ):
            return None
        cells = {(labels["alpha"], labels["strategy"]): rows for labels, rows in groups}
        return cls(sorted({alpha for alpha, _ in cells}, reverse=True), list(dict.fromkeys(s for _, s in cells)), cells)

    @property
    def personalized(self) -> list[str]:
        return [s for s in self.strategies if any(self.at(a, s, "personalized_accuracy").count() for a in self.alphas)]

    @property
    def rivals(self) -> list[str]:
        """The strategies to set against FedAvg."""
        return [name for name in self.strategies if name != REFERENCE] if REFERENCE in self.strategies else []

    def at(self, alpha: float, strategy: str, measure: str = "test_accuracy") -> "pd.Series[float]":
        """By seed, with NaN where there is no result."""
        return pd.Series(
            {row["seed"]: row["measures"].get(measure) for row in self.cells[alpha, strategy]}, dtype=float
        )

    def overall(self, strategy: str, measure: str = "test_accuracy") -> "pd.Series[float]":
        """By seed, the mean over all alphas. A seed that lacks one has none."""
        return pd.concat([self.at(alpha, strategy, measure) for alpha in self.alphas], axis=1).mean(
            axis=1, skipna=False
        )
