"""The mean and the spread of numbers that lie at several sites."""

import math
from collections.abc import Sequence

from ..arrays import Array
from .task import LabelSummary


def summarize_numbers(values: Array) -> LabelSummary:
    """Return the count, the mean and the variance of one site's values."""
    return {"rows": len(values), "mean": float(values.mean()), "variance": float(values.var())}


def mean_and_deviation(summaries: Sequence[LabelSummary]) -> tuple[float, float]:
    """Return the mean and the standard deviation of all sites' values together."""
    rows = sum(site["rows"] for site in summaries)
    mean = math.fsum(site["rows"] / rows * site["mean"] for site in summaries)
    variance = math.fsum(site["rows"] / rows * (site["variance"] + (site["mean"] - mean) ** 2) for site in summaries)
    return mean, math.sqrt(variance)
