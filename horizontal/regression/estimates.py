"""From a fit to what is reported of each coefficient: its estimate, standard error, 95% interval and p-value."""

import math
from statistics import NormalDist

import numpy as np

from ...shared.arrays import Array
from ...shared.storage.run_folder import Json
from .design import Design
from .families import LINEAR, Family
from .newton import Fit

_UPPER_QUANTILE = 0.975
_LARGEST_LOG_RATIO = 700  # A larger one has no finite ratio, which JSON could not hold.


def coefficient_entries(family: Family, design: Design, fit: Fit) -> dict[str, Json]:
    """Return the summary's `coefficients`, in the columns' own units.

    Intervals and p-values are Wald's, from the t distribution for a linear model and otherwise from the normal one.
    """
    conversion = design.to_own_units()
    estimates = conversion @ fit.coefficients
    errors = np.sqrt(np.einsum("ij,ij->i", conversion @ fit.covariance, conversion))
    # A linear model with no residuals has errors of 0.
    statistics = np.divide(np.abs(estimates), errors, out=np.where(estimates == 0, 0, np.inf), where=errors > 0)
    quantile, p_values = _t_test(statistics, fit.residual_degrees) if family is LINEAR else _z_test(statistics)

    entries = {}
    for name, estimate, error, p in zip(design.names(), estimates.tolist(), errors.tolist(), p_values, strict=True):
        low = estimate - quantile * error
        high = estimate + quantile * error
        entries[name] = {"estimate": estimate, "se": error, "low": low, "high": high, "p": p}
        if family.ratio and name != "intercept" and high < _LARGEST_LOG_RATIO:
            entries[name] |= {"ratio": math.exp(estimate), "ratio_low": math.exp(low), "ratio_high": math.exp(high)}
    return entries


def _z_test(statistics: Array) -> tuple[float, list[float]]:
    return NormalDist().inv_cdf(_UPPER_QUANTILE), [math.erfc(statistic / math.sqrt(2)) for statistic in statistics]


def _t_test(statistics: Array, degrees: float) -> tuple[float, list[float]]:
    from scipy import special  # It takes as long to import as a small fit does to run.

    return float(special.stdtrit(degrees, _UPPER_QUANTILE)), (2 * special.stdtr(degrees, -statistics)).tolist()
