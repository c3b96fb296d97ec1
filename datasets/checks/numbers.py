"""Checking a column of numbers for other units, other codes, and zeros that stand for missing values.

A change of unit multiplies every value by one factor. On a logarithmic scale that moves the values and leaves their
spread as it was, whereas another population usually overlaps with the rest or has another spread.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ...shared.arrays import Array
from ...shared.data_problems import DataProblem

FEWEST_VALUES = 5  # Behind any figure that leaves a site.
_FEWEST_FOR_CODES = 20
_SMALLEST_FACTOR = math.log(1.8)  # Pounds and kilograms differ by 2.2.
_LARGE_FACTOR = math.log(5)
_HUGE_FACTOR = math.log(25)
_SPREAD_RATIO = math.log(2)  # Fahrenheit has an offset, which changes the spread of body temperatures by 1.5.
_CONSTANT = 0.001  # Less spread than this is none.
_NARROW = 0.5  # Values with less spread than this keep well away from zero.


@dataclass(frozen=True)
class Magnitude:
    """How large a column's values are: the mean and the standard deviation of log |value|, over `count` values."""

    level: float
    spread: float
    count: float = math.inf

    @classmethod
    def of(cls, values: Array) -> Self:
        """Measure those of the values that are not zero, of which there must be some."""
        logarithms = np.log(np.abs(values[values != 0]))
        return cls(float(logarithms.mean()), float(logarithms.std()), len(logarithms))

    @property
    def typical(self) -> str:
        """The geometric mean, written for a message."""
        return np.format_float_positional(math.exp(self.level), precision=2, fractional=False, trim="-")


class NumberSums(NamedTuple):
    """What sites add up about a column of numbers. Each has the same weight, so that a large one is not always right.

    Attributes:
        sites: The sites with enough values. The next four fields are summed over these.
        zero_share: The share of values that are zero.
        constant: The sites with one value only.
        coded_from_zero: The sites whose values are 0 and 1.
        coded_from_one: The sites whose values are 1 and 2.
        measured: The sites with enough values other than zero. The last three fields are summed over these.
    """

    sites: float = 0
    zero_share: float = 0
    constant: float = 0
    coded_from_zero: float = 0
    coded_from_one: float = 0
    measured: float = 0
    level: float = 0
    squared_level: float = 0
    squared_spread: float = 0

    @classmethod
    def of(cls, values: Array) -> "NumberSums":
        """Return one site's part, given its known values."""
        if len(values) < FEWEST_VALUES:
            return cls()
        distinct = np.unique(values).tolist()
        sums = cls(1, float(np.mean(values == 0)), len(distinct) == 1, distinct == [0, 1], distinct == [1, 2])
        if np.count_nonzero(values) < FEWEST_VALUES:
            return sums
        own = Magnitude.of(values)
        return sums._replace(measured=1, level=own.level, squared_level=own.level**2, squared_spread=own.spread**2)


def check_numbers(column: str, own: NumberSums, known: int, pooled: NumberSums) -> DataProblem | None:
    """Compare a site's sums, which are of `known` values, with those of all sites, its own included."""
    others = NumberSums(*np.subtract(pooled, own).tolist())
    if not own.sites or others.sites < 1:
        return None
    if known >= _FEWEST_FOR_CODES and (evidence := _other_codes(own, pooled)):
        return DataProblem("codes", column, evidence)
    if others.measured < 1:
        return None
    usual = Magnitude(others.level / others.measured, math.sqrt(max(others.squared_spread, 0) / others.measured))
    is_measurement = 0.01 < usual.spread < _NARROW and usual.level > math.log(5)  # Small numbers may be counts.
    if own.zero_share > 0.9 and others.zero_share / others.sites < 0.2 and is_measurement:
        return DataProblem("zeros", column, f"{own.zero_share:.0%} of its values are 0, against about {usual.typical}")
    if not own.measured:
        return None
    magnitude = Magnitude(own.level, math.sqrt(own.squared_spread), known * (1 - own.zero_share))
    return _compare_levels(column, magnitude, usual, pooled, others)


def compare_magnitudes(own: Magnitude, usual: Magnitude) -> str | None:
    """Return "units" if only another unit explains the difference, "size" if one might, and None for neither."""
    spread = max(own.spread, usual.spread)
    if usual.spread <= _CONSTANT:  # A constant, or a column of 0 and 1, has no unit to tell.
        return None
    distance = abs(own.level - usual.level) - 2 * spread / math.sqrt(own.count)
    allowed_ratio = _SPREAD_RATIO + 2 / math.sqrt(own.count)
    varies = own.spread > _CONSTANT  # One value throughout is more likely a code than a measurement.
    same_spread = varies and abs(math.log(own.spread / usual.spread)) < allowed_ratio
    apart = distance > max(_SMALLEST_FACTOR, 3 * spread)
    far_apart = distance > max(_HUGE_FACTOR, (1.5 if same_spread else 3) * spread)
    if (apart and same_spread) or (far_apart and varies):
        return "units"
    if distance > max(math.log(1.5), 2 * spread) or distance > max(_LARGE_FACTOR, spread):
        return "size"
    return None


def _other_codes(own: NumberSums, pooled: NumberSums) -> str | None:
    """Find a site that writes two answers as 1 and 2 where most write them as 0 and 1, or the reverse."""
    if pooled.constant + pooled.coded_from_zero + pooled.coded_from_one < pooled.sites:
        return None
    if own.coded_from_one and pooled.coded_from_one <= pooled.coded_from_zero:
        return "its values are 1 and 2, against 0 and 1"
    if own.coded_from_zero and pooled.coded_from_zero < pooled.coded_from_one:
        return "its values are 0 and 1, against 1 and 2"
    return None


def _compare_levels(
    column: str, own: Magnitude, usual: Magnitude, pooled: NumberSums, others: NumberSums
) -> DataProblem | None:
    kind = compare_magnitudes(own, usual)
    mean = pooled.level / pooled.measured
    variance = pooled.squared_level / pooled.measured - mean**2
    # One site in other units moves the mean away from all sites. But of two groups, only the smaller one lies a
    # standard deviation or more from that mean.
    deviation = own.level - mean
    if not kind or deviation**2 < 0.99 * variance:
        return None
    # Where the other sites differ much among themselves, a small factor is just one more such difference.
    distance = abs(own.level - usual.level)
    variance_of_others = others.squared_level / others.measured - usual.level**2
    if distance < _LARGE_FACTOR and 16 * variance_of_others > distance**2:
        kind = "size"
    larger_group = Magnitude(mean - variance / deviation, usual.spread)
    return DataProblem(kind, column, f"a typical value is {own.typical}, against {larger_group.typical}")
