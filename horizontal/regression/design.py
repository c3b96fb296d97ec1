"""The design matrix of a regression: how a table's columns become terms, in float64 and with no value clipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...shared.arrays import Array, Weights

# The `level` of a term that is no category's indicator.
NUMBER = -2
MISSING = -1
OTHER = "(other)"  # The level of all categories that are too rare for the sites to name.


@dataclass(frozen=True)
class Variable:
    """A column that a model uses, or the site. Its values are floats, with NaN where one is missing.

    Attributes:
        name: The column's name.
        levels: The names of its categories, which its values index. A number has none.
        center: For a number, the mean of the training rows, which stands in for a missing value.
        scale: For a number, their standard deviation. Fitting at unit scale keeps the most digits.
        keeps_missing: Whether a missing value has a term of its own. Otherwise its row is left out of the fit.
    """

    name: str
    levels: tuple[str, ...] = ()
    center: float = 0.0
    scale: float = 1.0
    keeps_missing: bool = False

    def codes(self, values: Array) -> Array:
        """Return each row's level, or `MISSING`. A number that is known has the level 0."""
        return np.where(np.isnan(values), MISSING, values if self.levels else 0).astype(np.int64)


@dataclass(frozen=True)
class Design:
    """The terms of a model, beside any intercept. Each array but `references` has an entry for each term.

    Every term is centred, so that 0 is the average row. That is what a value gets for which there is no term.

    Attributes:
        variables: The variables that the sites agreed on.
        has_intercept: Whether the matrix starts with a column of ones.
        references: For each variable, the level that its other levels are compared with.
        term_variables: The number of the term's variable.
        term_levels: The level that the term indicates, or `NUMBER`.
        term_centers: What is subtracted from the term.
    """

    variables: Sequence[Variable]
    has_intercept: bool
    references: Array
    term_variables: Array
    term_levels: Array
    term_centers: Array

    @classmethod
    def from_arrays(cls, variables: Sequence[Variable], arrays: Weights, *, has_intercept: bool) -> Self:
        """Undo `to_arrays`."""
        terms = (arrays[name] for name in ("term_variables", "term_levels", "term_centers"))
        return cls(variables, has_intercept, arrays["references"], *terms)

    def to_arrays(self) -> Weights:
        return {
            "references": self.references,
            "term_variables": self.term_variables,
            "term_levels": self.term_levels,
            "term_centers": self.term_centers,
        }

    @property
    def width(self) -> int:
        """The number of coefficients."""
        return int(self.has_intercept) + len(self.term_variables)

    def columns_of(self, variable: int) -> Array:
        """Return the columns of the matrix that a variable gives."""
        return int(self.has_intercept) + np.flatnonzero(self.term_variables == variable)

    def matrix(self, values: Sequence[Array]) -> Array:
        """Return the design matrix of some rows, given each variable's values."""
        by_column = np.ones((self.width, len(values[0])))
        for number, (variable, own) in enumerate(zip(self.variables, values, strict=True)):
            terms = np.flatnonzero(self.term_variables == number)
            levels = self.term_levels[terms]
            if (levels != NUMBER).any():
                codes = variable.codes(own)
                has_term = np.isin(codes, [self.references[number], *levels])
            for column, level, center in zip(self.columns_of(number), levels, self.term_centers[terms], strict=True):
                if level == NUMBER:
                    by_column[column] = np.where(np.isnan(own), 0, (own - center) / variable.scale)
                else:
                    by_column[column] = np.where(has_term, (codes == level) - center, 0)
        return np.ascontiguousarray(by_column.T)

    def to_own_units(self) -> Array:
        """Return the matrix that turns the coefficients of `matrix` into those of the columns as they were given."""
        scales = np.array([variable.scale for variable in self.variables])[self.term_variables]
        slopes = 1 / np.where(self.term_levels == NUMBER, scales, 1)
        if not self.has_intercept:
            return np.diag(slopes)
        conversion = np.diag([1, *slopes])
        conversion[0, 1:] = -self.term_centers * slopes
        return conversion

    def names(self) -> list[str]:
        """Return each coefficient's name: "intercept", COLUMN or COLUMN=LEVEL."""
        names = ["intercept"] if self.has_intercept else []
        for number, level in zip(self.term_variables.tolist(), self.term_levels.tolist(), strict=True):
            name = self.variables[number].name
            if level != NUMBER:
                names.append(f"{name}={self.level_name(number, level)}")
            else:
                names.append(f"{name} (column)" if name == "intercept" else name)
        return names

    def level_name(self, variable: int, level: int) -> str:
        return "(missing)" if level == MISSING else self.variables[variable].levels[level]
