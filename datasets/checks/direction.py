"""Checking that a site codes its label the same way round as the others.

Each site correlates its inputs with its label. If the label is reversed, those correlations are the opposite of the
other sites', and a score that is made from theirs ranks this site's rows backwards.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ...shared.arrays import Array
from ...shared.data_problems import DataProblem
from .numbers import FEWEST_VALUES

_SIGNIFICANT = 3.0  # Standard errors.
_SUGGESTIVE = 1.5
_HALF_WEIGHT_ROWS = 30
_OPPOSITE = -0.4  # The cosine between two vectors of correlations.
_RARE = 0.2
_TOTALS = 4  # The entries of `Association.sums` that come before the correlations.


@dataclass(frozen=True)
class Association:
    """How one site's inputs go with one target: a number, or whether a row is of some class.

    Attributes:
        inputs: The site's rows, with every input standardized at the site.
        target: Each row's target.
        correlations: Of each input with the target.
        share: The share of rows that are of the class, or None if the target is a number.
    """

    inputs: Array
    target: Array
    correlations: Array
    share: float | None

    @classmethod
    def of(cls, inputs: Array, target: Array) -> Self:
        """Measure the association, given `standardized` inputs."""
        is_class = np.isin(target, (0, 1)).all()
        # einsum adds in one order, whatever the number of threads.
        correlations = np.einsum("r,ri->i", standardized(_ranks(target)), inputs) / len(target)
        return cls(inputs, target, correlations, float(target.mean()) if is_class else None)

    @property
    def weight(self) -> float:
        """The site's say, from 0 to 1. All large sites have the same, so that the largest can be outvoted.

        A site with very few events has none, since its correlations would describe those patients.
        """
        rarer = len(self.target) * (0.5 if self.share is None else min(self.share, 1 - self.share))
        return rarer / (rarer + _HALF_WEIGHT_ROWS) if round(rarer) >= FEWEST_VALUES else 0.0

    def sums(self) -> Array:
        """Return the site's part of the sums over sites: four totals, and then its weighted correlations."""
        rows = len(self.target)
        variance = self.weight**2 / rows
        is_rare = self.share is not None and self.share < _RARE
        is_usual = self.share is not None and self.share > 1 - _RARE
        # If only a few rows stand out in an input, as with a rare category, its correlation gives their labels away.
        unusual_rows = np.count_nonzero(self.inputs != np.median(self.inputs, axis=0), axis=0)
        correlations = np.where(unusual_rows >= FEWEST_VALUES, self.correlations, 0)
        return np.array([1, is_rare, is_usual, variance, *(self.weight * correlations)], np.float64)

    def check(self, column: str, pooled: Array) -> DataProblem | None:
        """Compare this site with the `sums` of all sites, its own included."""
        others = pooled - self.sums()
        n_others, rare_at, usual_at, variance = others[:_TOTALS]
        direction = others[_TOTALS:]
        mirrored = False
        if self.share is not None and abs(self.share - 0.5) > 0.5 - _RARE:
            mirrored = 2 * (rare_at if self.share > 0.5 else usual_at) > n_others
        agreement = self._agreement(direction) if variance > 1e-12 else 0.0
        needed = _SUGGESTIVE if mirrored else _SIGNIFICANT
        if agreement < -needed and self._is_outvoted(direction, variance, mirrored):
            return DataProblem("reversed", column, "what goes with an outcome elsewhere goes against it here")
        if mirrored and agreement < _SUGGESTIVE:
            return DataProblem("frequency", column)
        return None

    def _agreement(self, direction: Array) -> float:
        """Return by how many standard errors a score along `direction` ranks the site's rows better than chance."""
        scores = standardized(_ranks(self.inputs @ direction))
        return float(np.mean(scores * standardized(_ranks(self.target)))) * math.sqrt(len(scores) - 1)

    def _is_outvoted(self, direction: Array, variance: float, mirrored: bool) -> bool:
        """Say whether the other sites' summed correlations are clearly the opposite of this site's, and outweigh them.

        Beside one reversed site and one sound one, a third finds a sum near zero, which may point anywhere.
        """
        own = self.correlations
        varies = self.inputs.any(axis=0)
        product = float(own @ direction)
        standard_error = math.sqrt(variance) * float(np.std(self.inputs @ own))
        if product > -_SIGNIFICANT * standard_error:
            return False
        # Sampling noise lengthens both vectors, by a known amount.
        own_square = max(own @ own - varies.sum() / len(self.target), own @ own / 4)
        others_square = max(direction[varies] @ direction[varies] - varies.sum() * variance, 0)
        is_opposite = mirrored or product < _OPPOSITE * math.sqrt(own_square * others_square)
        return bool(is_opposite and product < -0.6 * self.weight * own_square)


def standardized(values: Array) -> Array:
    """Give each column a mean of 0 and a standard deviation of 1. A constant becomes 0."""
    centred = values.astype(np.float64) - values.mean(axis=0, dtype=np.float64)
    deviation = centred.std(axis=0)
    return np.asarray(centred / np.where(deviation > 1e-9, deviation, np.inf))


def _ranks(values: Array) -> Array:
    return pd.Series(values).rank().to_numpy()
