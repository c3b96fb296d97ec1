"""Newton's method on summed statistics. It proposes coefficients, and is told the pooled sums at them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...shared.arrays import Array
from .families import COX, LINEAR, LOGISTIC, POISSON, Family
from .likelihoods import LikelihoodSums

MOST_ROUNDS = 100
# The Newton decrement is the squared distance to the optimum, in standard errors.
_CONVERGED_DECREMENT = 1e-12
# This close to an optimum, a step leaves next to nothing of the decrement. Under separation it leaves about 1/e.
_FLAT_DECREMENT = 1e-6
_SLOW_DECREASE = 0.1
_ROUNDING = 1e-12  # Of the log-likelihood, relative to its size.
# A column is collinear if the columns before it leave less than this share of its squares unexplained.
_COLLINEAR_SHARE = 1e-10
_LEADING_SHARE = 0.25  # A column takes a notable part in a direction if it has this share of the largest part.


@dataclass(frozen=True)
class Fit:
    """The maximum of a likelihood.

    Attributes:
        coefficients: One for each column of the design.
        covariance: Their covariance matrix: the inverse of the information, with any penalty added to that.
        sums: The pooled sums at the coefficients.
        residual_degrees: The rows less the effective number of coefficients, which a penalty lowers.
    """

    coefficients: Array
    covariance: Array
    sums: LikelihoodSums
    residual_degrees: float


@dataclass(frozen=True)
class NoFit:
    """Why a likelihood has no maximum that could be found.

    Attributes:
        reason: The cause. With "no contrast", the rows lack events or have nothing else.
        columns: The columns at fault. For "collinear", these are all that the columns before them determine.
        partners: For "collinear", the columns that determine the first of `columns`.
    """

    reason: Literal["too few rows", "no contrast", "collinear", "separated", "not converged"]
    columns: tuple[int, ...] = ()
    partners: tuple[int, ...] = ()


class NewtonSearch:
    """The search for one fit. Pass `advance` the sums at `proposal`, until there is an `outcome`.

    Args:
        family: The model.
        start: The first coefficients to try.
        ridge: The penalty of each coefficient. For a penalty λ, λ/2 × rows × (coefficient × its column's standard
            deviation)² is taken from the log-likelihood, as in glmnet.
        most_rounds: The number of sums after which to give up.
    """

    def __init__(self, family: Family, start: Array, ridge: Array, most_rounds: int = MOST_ROUNDS) -> None:
        self.proposal = start
        self.outcome: Fit | NoFit | None = None
        self._family = family
        self._ridge = ridge
        self._most_rounds = most_rounds
        self._rounds = 0
        self._best = start
        self._best_objective = -np.inf
        self._decrement = np.inf

    def advance(self, sums: LikelihoodSums) -> None:
        """Take in the pooled sums at `proposal`, and set either the next proposal or the outcome."""
        self._rounds += 1
        if self._rounds == 1:
            self.outcome = self._unidentified(sums)
        if self.outcome is None:
            self.outcome = self._step(sums)
        if self.outcome is None and self._rounds >= self._most_rounds:
            self.outcome = NoFit("not converged", _leading(self._best * np.sqrt(sums.variances)))

    def _penalties(self, sums: LikelihoodSums) -> Array:
        # A constant column has no scale of its own, and any penalty gives it the coefficient 0.
        is_constant = sums.variances * sums.rows <= _COLLINEAR_SHARE * sums.column_squares
        return np.asarray(self._ridge * sums.rows * np.where(is_constant, 1, sums.variances))

    def _unidentified(self, sums: LikelihoodSums) -> NoFit | None:
        """Say why these rows cannot determine the coefficients, if the first sums show that."""
        if sums.rows <= np.count_nonzero(self._ridge == 0):
            return NoFit("too few rows")
        only_events = self._family is LOGISTIC and sums.outcomes == sums.rows
        if self._family is not LINEAR and (only_events or not sums.outcomes):
            return NoFit("no contrast")
        # A column that is constant within each stratum has only rounding errors on the diagonal of Cox's information.
        total_weight = sums.outcomes if self._family is COX else sums.information[0, 0]
        penalties = self._penalties(sums)
        sizes = total_weight * sums.column_squares / sums.rows + penalties
        return _collinear(sums.information + np.diag(penalties), sizes)

    def _step(self, sums: LikelihoodSums) -> Fit | NoFit | None:
        if self._family is POISSON and self._rounds == 1 and not self.proposal.any():
            # From a rate of 1, the first step would overshoot large counts by about their size.
            self.proposal = np.append(np.log(sums.outcomes / sums.rows), self.proposal[1:])
            return None
        penalties = self._penalties(sums)
        objective = float(sums.log_likelihood - penalties @ self.proposal**2 / 2)
        # The first step of a linear model is exact, and the second only removes rounding errors.
        is_solved = self._family is LINEAR and self._rounds > 1
        if not is_solved and objective < self._best_objective - _ROUNDING * (1 + abs(objective)):
            self.proposal = (self._best + self.proposal) / 2
            return None

        deviations = np.sqrt(sums.variances)
        inverse = _inverse(sums.information + np.diag(penalties))
        if inverse is None:  # It had one at the start, so some rows' outcomes have become certain.
            return NoFit("separated", _leading((self.proposal - self._best) * deviations))
        gradient = sums.gradient - penalties * self.proposal
        step = inverse @ gradient
        decrement = float(gradient @ step)
        if is_solved or (self._family is not LINEAR and decrement < _CONVERGED_DECREMENT):
            return self._fit(self.proposal + step, inverse, sums)
        all_penalized = self._ridge[int(self._family.has_intercept) :].all()
        if not all_penalized and _SLOW_DECREASE * self._decrement < decrement < _FLAT_DECREMENT:
            return NoFit("separated", _leading(step * deviations))

        self._best = self.proposal
        self._best_objective = objective
        self._decrement = decrement
        self.proposal = self.proposal + step
        return None

    def _fit(self, coefficients: Array, inverse: Array, sums: LikelihoodSums) -> Fit:
        residual_degrees = float(sums.rows - np.sum(inverse * sums.information))
        dispersion = sums.squared_residuals / residual_degrees if self._family is LINEAR else 1
        return Fit(coefficients, dispersion * inverse, sums, residual_degrees)


def _inverse(information: Array) -> Array | None:
    """Invert a symmetric matrix, or return None if it is not positive definite."""
    try:
        root_inverse = np.linalg.inv(np.linalg.cholesky(information))
    except np.linalg.LinAlgError:
        return None
    return np.asarray(root_inverse.T @ root_inverse)


def _collinear(information: Array, sizes: Array) -> NoFit | None:
    """Find the columns that earlier ones determine, by a Cholesky factorization that skips them.

    `sizes` is what each diagonal entry would be if its column had nothing in common with any other.
    """
    scales = np.sqrt(np.where(sizes > 0, sizes, 1))
    scaled = information / np.outer(scales, scales)
    factor = np.zeros_like(scaled)
    collinear = []
    for column in range(len(scaled)):
        remainder = scaled[column:, column] - factor[column:, :column] @ factor[column, :column]
        if remainder[0] < _COLLINEAR_SHARE:
            collinear.append(column)
        else:
            factor[column:, column] = remainder / np.sqrt(remainder[0])
    if not collinear:
        return None
    first = collinear[0]
    weights = np.linalg.solve(scaled[:first, :first], scaled[:first, first])
    partners = np.flatnonzero(np.abs(weights) > np.sqrt(_COLLINEAR_SHARE))
    return NoFit("collinear", tuple(collinear), tuple(partners.tolist()))


def _leading(direction: Array) -> tuple[int, ...]:
    """Return the columns that take a notable part in a direction, the largest first."""
    parts = np.abs(direction)
    return tuple(int(column) for column in np.argsort(-parts) if parts[column] > _LEADING_SHARE * parts.max())
