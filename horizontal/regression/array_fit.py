"""Fitting a regression model to arrays that are all in this process, with the sums that real sites would send."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...shared.arrays import Array
from .diagnoses import NoFitError
from .families import FAMILIES
from .likelihoods import LikelihoodSums
from .newton import NewtonSearch, NoFit

__all__ = ["ArrayFit", "NoFitError", "fit_arrays"]


@dataclass(frozen=True)
class ArrayFit:
    """A fitted model: its intercept, which is 0 for a Cox model, and a slope for each column."""

    intercept: float
    slopes: Array

    def linear_predictor(self, x: Array) -> Array:
        """Return each row's log odds, expected value, log expected count or log relative hazard."""
        return np.asarray(self.intercept + x @ self.slopes)


def fit_arrays(
    model: str, sites: Sequence[tuple[Array, Array]], ridge: float = 0.0, around: ArrayFit | None = None
) -> ArrayFit:
    """Fit a model to the rows of all sites together. A Cox model is stratified by site.

    Args:
        model: "logistic", "linear", "poisson" or "cox".
        sites: Each site's inputs, near unit scale and without a column of ones, and its labels. These are 0 and 1,
            numbers, counts, or the two columns time and event.
        ridge: The penalty on the slopes, as `NewtonSearch` defines it. 1 / rows is a standard normal prior on the
            slopes of standardized columns.
        around: An earlier fit, towards whose slopes the penalty pulls in place of zero.

    Raises:
        NoFitError: The likelihood has no maximum.
    """
    family = FAMILIES[model]
    intercepts = int(family.has_intercept)
    likelihoods = []
    for x, y in sites:
        design = np.hstack([np.ones((len(x), intercepts)), x])
        likelihoods.append(family.likelihood(design, np.asarray(y, np.float64), np.arange(len(x))))
    width = intercepts + sites[0][0].shape[1]
    centre = np.append([around.intercept] * intercepts, around.slopes) if around else np.zeros(width)
    search = NewtonSearch(family, np.zeros(width), np.where(np.arange(width) < intercepts, 0, ridge))
    while search.outcome is None:
        search.advance(LikelihoodSums.total((site.sums(centre + search.proposal) for site in likelihoods), width))
    if isinstance(search.outcome, NoFit):
        raise NoFitError(f"The {family.title} has no fit on these rows ({search.outcome.reason}).")
    coefficients = centre + search.outcome.coefficients
    return ArrayFit(float(coefficients[:intercepts].sum()), coefficients[intercepts:])
