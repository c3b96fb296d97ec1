"""The finished alpha × strategy cells of a course study, as tables with a row a seed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ...shared.study.rows import by_seed
from ..spec import Spec
from ..strategies.registry import BASELINES

if TYPE_CHECKING:
    from .result import Study

PART = "federated"
REFERENCE = "fedavg"


def require_layout(cells: list[tuple[str, Json, Spec]]) -> None:
    def fits(part: str, labels: Json, spec: Spec) -> bool:
        if part in BASELINES:
            return spec.strategy == part
        by_alpha = labels.get("alpha") == spec.alpha and "alpha" not in spec.unused()
        return part == PART and labels.keys() == {"alpha", "strategy"} and by_alpha and not spec.is_baseline

    if not (all(fits(*cell) for cell in cells) and any(part == PART for part, _, _ in cells)):
        raise InputError(
            f"The course analysis needs a part {PART} whose only axes are strategy and a Dirichlet alpha, and allows "
            "the parts centralized and local, each with that strategy. Leave out any --strategy or --partition, "
            "or run a copy of the file (--show) without its analysis line."
        )


@dataclass(frozen=True)
class Grid:
    """`alphas` run from the least skew to the most. `cells` has the summary's rows, one a seed."""

    alphas: list[float]
    strategies: list[str]
    cells: dict[tuple[float, str], list[Json]]

    @classmethod
    def of(cls, study: "Study") -> "Grid":
        cells = {(labels["alpha"], labels["strategy"]): rows for part, labels, rows in study.groups() if part == PART}
        return cls(sorted({alpha for alpha, _ in cells}, reverse=True), list(dict.fromkeys(s for _, s in cells)), cells)

    @property
    def personalized(self) -> list[str]:
        return [s for s in self.strategies if any(self.at(a, s, "personalized_accuracy").count() for a in self.alphas)]

    @property
    def rivals(self) -> list[str]:
        """The strategies to set against FedAvg."""
        return [name for name in self.strategies if name != REFERENCE] if REFERENCE in self.strategies else []

    def at(self, alpha: float, strategy: str, measure: str = "test_accuracy") -> "pd.Series[float]":
        return by_seed(self.cells[alpha, strategy], measure)

    def lost(self, alphas: list[float]) -> dict[str, str]:
        """The strategies that lack a run at one of these alphas, and what became of it."""
        fates = {s: {row["status"] for a in alphas for row in self.cells[a, s]} - {"finished"} for s in self.strategies}
        return {name: " or ".join(sorted(fate)) for name, fate in fates.items() if fate}

    def overall(self, strategy: str, measure: str = "test_accuracy") -> "pd.Series[float]":
        """By seed, the mean over all alphas. A seed that lacks one has none."""
        return pd.concat([self.at(alpha, strategy, measure) for alpha in self.alphas], axis=1).mean(
            axis=1, skipna=False
        )
