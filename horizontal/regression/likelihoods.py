"""The log-likelihoods of the regression models, with their derivatives, as sums that add up across sites."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ...shared.arrays import Array, Rows, Weights

_CHUNK_ROWS = 16_384  # A chunk of the design and its weighted copy stay in the CPU's cache.
# A Newton step can overshoot by any amount. Exponents are limited so that its sums stay finite and it can be halved.
_LARGEST_EXPONENT = 200.0
_SMALLEST_EXPONENT = -600.0


@dataclass(frozen=True)
class LikelihoodSums:
    """All that a fit needs to know of some rows at given coefficients. Every field is a float64 sum over the rows.

    Attributes:
        rows: The number of rows.
        outcomes: The sum of the labels, which is the number of events in a logistic or a Cox model.
        column_sums: The sum of each column of the design.
        column_squares: The sum of each column's squares.
        log_likelihood: Up to a constant. For a linear model it is minus half the sum of squared residuals.
        gradient: Its first derivatives by the coefficients.
        information: Minus its second derivatives.
        squared_residuals: The sum of squared Pearson residuals of a linear or Poisson model, and otherwise 0.
    """

    rows: Array
    outcomes: Array
    column_sums: Array
    column_squares: Array
    log_likelihood: Array
    gradient: Array
    information: Array
    squared_residuals: Array

    @classmethod
    def zeros(cls, width: int) -> Self:
        """Return the sums of no rows, for a design with `width` columns."""
        return cls(
            rows=np.zeros(()),
            outcomes=np.zeros(()),
            column_sums=np.zeros(width),
            column_squares=np.zeros(width),
            log_likelihood=np.zeros(()),
            gradient=np.zeros(width),
            information=np.zeros((width, width)),
            squared_residuals=np.zeros(()),
        )

    @classmethod
    def total(cls, parts: Iterable[Self], width: int) -> Self:
        """Add up the sums of several sets of rows."""
        total = cls.zeros(width).to_arrays()
        for part in parts:
            for name, array in part.to_arrays().items():
                total[name] += array
        return cls(**total)

    def to_arrays(self) -> Weights:
        return {field.name: np.asarray(getattr(self, field.name), np.float64) for field in fields(self)}

    @property
    def variances(self) -> Array:
        """The variance of each column of the design."""
        variances = self.column_squares / self.rows - (self.column_sums / self.rows) ** 2
        return np.asarray(variances.clip(min=0))


class Likelihood(ABC):
    """One model's log-likelihood on some of one site's rows.

    Args:
        x: The site's design, as float64. It starts with a column of ones if the model `has_intercept`.
        y: Its labels: 0 and 1, numbers, counts, or for a Cox model the two columns time and event.
        rows: The rows to use.
    """

    has_intercept: ClassVar[bool] = True

    def __init__(self, x: Array, y: Array, rows: Rows) -> None:
        self._x = x
        self._y = y
        self._rows = rows

    def sums(self, coefficients: Array) -> LikelihoodSums:
        """Return the sums over the rows at these coefficients."""
        return LikelihoodSums(**self._constant_sums | self._derivatives(coefficients))

    @abstractmethod
    def _derivatives(self, coefficients: Array) -> Weights:
        """Return those fields of `LikelihoodSums` that depend on the coefficients."""

    def _outcomes(self) -> Array:
        return self._y[self._rows]

    def _chunks(self) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive positions among the rows, and the design at those rows."""
        for start in range(0, len(self._rows), _CHUNK_ROWS):
            positions = slice(start, start + _CHUNK_ROWS)
            yield positions, self._x.take(self._rows[positions], axis=0)

    @cached_property
    def _constant_sums(self) -> Weights:
        sums = LikelihoodSums.zeros(self._x.shape[1]).to_arrays()
        sums["rows"] += len(self._rows)
        sums["outcomes"] += self._outcomes().sum()
        for _, x in self._chunks():
            sums["column_sums"] += np.ones(len(x)) @ x
            sums["column_squares"] += np.einsum("ij,ij->j", x, x)
        return sums


class _CanonicalLikelihood(Likelihood):
    """A generalized linear model with its canonical link, for which Newton's method is Fisher scoring."""

    @abstractmethod
    def _row_terms(self, predictor: Array, y: Array) -> tuple[Array, Array, Array]:
        """Return each row's log-likelihood, residual and variance, given its linear predictor."""

    def _squared_residuals(self, residuals: Array, variances: Array) -> float:
        return float((residuals**2 / variances).sum())

    def _derivatives(self, coefficients: Array) -> Weights:
        width = len(coefficients)
        log_likelihood = np.zeros(())
        gradient = np.zeros(width)
        information = np.zeros((width, width))
        squared_residuals = np.zeros(())
        for positions, x in self._chunks():
            row_likelihoods, residuals, variances = self._row_terms(x @ coefficients, self._y[self._rows[positions]])
            log_likelihood += row_likelihoods.sum()
            gradient += residuals @ x
            squared_residuals += self._squared_residuals(residuals, variances)
            x *= np.sqrt(variances)[:, None]
            information += x.T @ x
        return {
            "log_likelihood": log_likelihood,
            "gradient": gradient,
            "information": information,
            "squared_residuals": squared_residuals,
        }


class LogisticLikelihood(_CanonicalLikelihood):
    """The Bernoulli likelihood with a logit link."""

    def _row_terms(self, predictor: Array, y: Array) -> tuple[Array, Array, Array]:
        # Everything is written in the odds of the less likely class, which keep their digits near 0 and 1.
        sign = 2.0 * y - 1
        margin = sign * predictor
        odds = np.exp(-np.abs(margin))
        chance_of_error = np.where(margin > 0, odds, 1) / (1 + odds)
        return np.minimum(margin, 0) - np.log1p(odds), sign * chance_of_error, odds / (1 + odds) ** 2

    def _squared_residuals(self, residuals: Array, variances: Array) -> float:
        return 0.0  # A binary label has no dispersion to estimate.


class LinearLikelihood(_CanonicalLikelihood):
    """Least squares. The residual variance is estimated once the fit is done."""

    def _row_terms(self, predictor: Array, y: Array) -> tuple[Array, Array, Array]:
        residuals = y - predictor
        return -(residuals**2) / 2, residuals, np.ones(len(y))


class PoissonLikelihood(_CanonicalLikelihood):
    """The Poisson likelihood with a log link."""

    def _row_terms(self, predictor: Array, y: Array) -> tuple[Array, Array, Array]:
        means = poisson_means(predictor)
        return y * predictor - means, y - means, means


def poisson_means(predictor: Array) -> Array:
    """Return the expected counts, which are positive and finite whatever the linear predictor is."""
    return np.asarray(np.exp(predictor.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)))


class CoxLikelihood(Likelihood):
    """Cox's partial likelihood of one stratum, with Efron's approximation for tied events.

    Of d events at one time, the l-th (from 0) is compared with those at risk less l/d of each of the d.
    """

    has_intercept = False

    def __init__(self, x: Array, y: Array, rows: Rows) -> None:
        # With the latest time first, those at risk at any time are the rows up to some position.
        super().__init__(x, y, rows[np.argsort(-y[rows, 0], kind="stable")])
        negated_times = -y[self._rows, 0]
        self._events = np.flatnonzero(y[self._rows, 1])
        _, self._tie_starts, self._tie_of_event, tie_sizes = np.unique(
            negated_times[self._events], return_index=True, return_inverse=True, return_counts=True
        )
        place_in_tie = np.arange(len(self._events)) - self._tie_starts[self._tie_of_event]
        self._efron_shares = place_in_tie / tie_sizes[self._tie_of_event]
        self._last_at_risk = negated_times.searchsorted(negated_times[self._events], "right") - 1

    def _outcomes(self) -> Array:
        return np.asarray(self._y[self._rows, 1])

    def _derivatives(self, coefficients: Array) -> Weights:
        if not len(self._events):
            return {}
        x = self._x.take(self._rows, axis=0)
        predictor = x @ coefficients
        predictor -= predictor.max()
        hazards = np.exp(predictor.clip(min=_SMALLEST_EXPONENT))
        denominators = self._over_risk_sets(hazards.copy())
        expected_events = hazards * self._cumulative_baseline(denominators)

        gradient = x.take(self._events, axis=0).sum(axis=0) - expected_events @ x
        means = self._over_risk_sets(x * hazards[:, None])
        means /= denominators[:, None]
        x *= np.sqrt(expected_events)[:, None]
        return {
            "log_likelihood": predictor[self._events].sum() - np.log(denominators).sum(),
            "gradient": gradient,
            "information": x.T @ x - means.T @ means,
        }

    def _over_risk_sets(self, values: Array) -> Array:
        """For each event, sum the rows' `values` over those at risk, with Efron's correction. `values` is spoiled."""
        tied = np.add.reduceat(values.take(self._events, axis=0), self._tie_starts).take(self._tie_of_event, axis=0)
        at_risk = np.cumsum(values, axis=0, out=values).take(self._last_at_risk, axis=0)
        return np.asarray(at_risk - (tied.T * self._efron_shares).T)

    def _cumulative_baseline(self, denominators: Array) -> Array:
        """For each row, sum 1 / denominator over the events at which it was at risk, by the share with which it was."""
        increments = np.bincount(self._last_at_risk, 1 / denominators, len(self._rows))
        cumulative = np.cumsum(increments[::-1])[::-1]
        cumulative[self._events] -= np.bincount(self._tie_of_event, self._efron_shares / denominators)[
            self._tie_of_event
        ]
        return np.asarray(cumulative)
