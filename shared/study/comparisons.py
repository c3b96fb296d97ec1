"""Paired differences between a study's cells, and the words that they earn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..stats.comparisons import Difference, corrected_difference, holm

MARGIN = 0.01
METHOD = (
    "Runs that share a seed share their partition and initial weights, so differences are paired by seed. They are in "
    "points of accuracy, with 95% t intervals. Higher and lower need p < 0.05 after Holm's correction for the table; "
    f"similar needs the whole interval within ±{100 * MARGIN:g} point."
)


@dataclass(frozen=True)
class Comparison:
    """There is no `test` without a spread: with one seed, or a few that chance gave the same difference."""

    name: str
    seeds: int
    mean: float
    test: Difference | None
    p_holm: float

    @property
    def detected(self) -> bool:
        return self.p_holm < 0.05

    @property
    def similar(self) -> bool:
        return self.test is not None and self.test.low > -MARGIN and self.test.high < MARGIN

    @property
    def points(self) -> str:
        interval = f" [{100 * self.test.low:+.2f}, {100 * self.test.high:+.2f}]" if self.test else ""
        return f"{100 * self.mean:+.2f}{interval}"

    def verdict(self, *, margin: bool = True) -> str:
        if self.test is None:
            return "one seed: descriptive" if self.seeds == 1 else "no spread: descriptive"
        direction = "higher" if self.mean > 0 else "lower"
        if self.detected:
            return direction + ", yet similar" * (margin and self.similar)
        if margin and self.similar:
            return "similar"
        return f"{direction}, but not after correction" if self.test.p < 0.05 else "no detectable difference"


def family(differences: Mapping[str, "pd.Series[float]"]) -> list[Comparison]:
    """Each series has a difference a seed. A seed that either side lacks is NaN, and is left out."""
    paired = {name: values for name, series in differences.items() if len(values := series.dropna().to_numpy(float))}
    testable = {name: values for name, values in paired.items() if np.ptp(values) > 1e-12}
    tests = {name: corrected_difference(values, test_to_train=0) for name, values in testable.items()}
    adjusted = dict(zip(tests, holm([test.p for test in tests.values()]), strict=True)) if tests else {}
    return [
        Comparison(name, len(values), float(values.mean()), tests.get(name), adjusted.get(name, 1.0))
        for name, values in paired.items()
    ]


def as_table(comparisons: list[Comparison], *, margin: bool = True) -> pd.DataFrame:
    rows = [(c.name, c.seeds, c.points, c.p_holm if c.test else None, c.verdict(margin=margin)) for c in comparisons]
    return pd.DataFrame(rows, columns=["comparison", "seeds", "difference in points", "Holm's p", "verdict"])


def spelled(comparisons: list[Comparison]) -> str:
    return "; ".join(f"{comparison.name} {comparison.points}" for comparison in comparisons)
