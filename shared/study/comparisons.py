"""Comparisons between a study's cells, paired by seed, and the verdict on each."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..stats.comparisons import Difference, corrected_difference, holm

MARGIN = 0.01  # Two scores count as similar if they are shown to be this close.
_SIGNIFICANCE = 0.05
METHOD = (
    "Runs that share a seed share their partition and initial weights, so differences are paired by seed. They are in "
    "points (0.01), with 95% t intervals. Higher and lower need p < 0.05 after Holm's correction for the table; "
    f"similar needs the whole interval within ±{100 * MARGIN:g} point."
)


@dataclass(frozen=True)
class PairedComparison:
    """The mean difference between two cells over their common seeds.

    `test` is None when the differences have no spread: there is one seed, or all seeds gave the same difference.
    """

    name: str
    seeds: int
    mean: float
    test: Difference | None
    p_holm: float

    @property
    def significant(self) -> bool:
        """Whether the difference is significant after Holm's correction."""
        return self.p_holm < _SIGNIFICANCE

    @property
    def similar(self) -> bool:
        """Whether the whole interval lies within the margin."""
        return self.test is not None and self.test.low > -MARGIN and self.test.high < MARGIN

    @property
    def points(self) -> str:
        """The difference and its interval as text, in percentage points."""
        interval = f" [{100 * self.test.low:+.2f}, {100 * self.test.high:+.2f}]" if self.test else ""
        return f"{100 * self.mean:+.2f}{interval}"

    def verdict(self, *, margin: bool = True) -> str:
        """Return the verdict in words. Pass `margin=False` for a measure to which the margin does not apply."""
        if self.test is None:
            return "one seed: descriptive" if self.seeds == 1 else "no spread: descriptive"
        direction = "higher" if self.mean > 0 else "lower"
        if margin and self.similar:
            return f"{direction}, yet similar" if self.significant else "similar"
        if self.significant:
            return direction
        return f"{direction}, but not after correction" if self.test.p < _SIGNIFICANCE else "no detectable difference"


def compare_paired(differences: Mapping[str, "pd.Series[float]"]) -> list[PairedComparison]:
    """Test a family of differences together, with Holm's correction.

    Each series has one difference per seed. NaN marks a seed that either side lacks, and is left out, as is a series
    with no seed at all.
    """
    paired = {name: series.dropna().to_numpy(float) for name, series in differences.items() if series.count()}
    testable = {name: values for name, values in paired.items() if np.ptp(values) > 1e-12}
    tests = {name: corrected_difference(values, test_to_train=0) for name, values in testable.items()}
    adjusted = dict(zip(tests, holm([test.p for test in tests.values()]), strict=True)) if tests else {}
    return [
        PairedComparison(name, len(values), float(values.mean()), tests.get(name), adjusted.get(name, 1.0))
        for name, values in paired.items()
    ]


def comparison_table(comparisons: list[PairedComparison], *, margin: bool = True) -> pd.DataFrame:
    """Return a report's table with one row per comparison."""
    rows = [
        (one.name, one.seeds, one.points, one.p_holm if one.test else None, one.verdict(margin=margin))
        for one in comparisons
    ]
    return pd.DataFrame(rows, columns=["comparison", "seeds", "difference in points", "Holm's p", "verdict"])


def format_comparisons(comparisons: list[PairedComparison]) -> str:
    """List comparisons and their differences for use in a sentence."""
    return "; ".join(f"{comparison.name} {comparison.points}" for comparison in comparisons)
