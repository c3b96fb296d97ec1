"""The statistics from which inputs are scaled. Each site measures its own, and they pool exactly."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..shared.arrays import Array, Rows
from .dataset import Dataset

_VALUES_PER_CHUNK = 2**21


class AxisStatistics(BaseModel):
    """The statistics of each feature or channel along one axis of a row.

    `background` is the share of values that equal the smallest one, as the blank pixels of an image do.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mean: list[float]
    variance: list[Annotated[float, Field(ge=0)]]
    background: list[float]

    @property
    def deviation(self) -> Array:
        """The standard deviations."""
        return np.sqrt(self.variance)

    @classmethod
    def pool(cls, parts: Sequence[Self], row_counts: Sequence[int]) -> Self:
        """Combine the statistics of several sites."""
        means = np.array([part.mean for part in parts])
        # Averaging differences from the first site keeps a constant feature's variance at exactly zero.
        mean = means[0] + np.average(means - means[0], axis=0, weights=row_counts)
        about_mean = np.array([part.variance for part in parts]) + (means - mean) ** 2
        return cls(
            mean=mean.tolist(),
            variance=np.average(about_mean, axis=0, weights=row_counts).tolist(),
            background=np.average([part.background for part in parts], axis=0, weights=row_counts).tolist(),
        )


class InputStatistics(BaseModel):
    """A summary of the inputs of some training rows.

    Attributes:
        shape: The shape of one row.
        rows: How many rows were measured.
        pixels: Whether the inputs are known to be pixels.
        whole: Whether all values are whole numbers.
        negative: Whether any value is below zero.
        largest: The largest magnitude.
        axes: The statistics along each axis of a row, any of which may hold the channels. Pixels need only the first.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    shape: list[Annotated[int, Field(ge=1, le=2**20)]] = Field(min_length=1, max_length=3)
    rows: int = Field(ge=1, lt=2**40)
    pixels: bool
    whole: bool
    negative: bool
    largest: float = Field(ge=0)
    axes: list[AxisStatistics] = Field(min_length=1, max_length=3)

    @model_validator(mode="after")
    def _require_matching_lengths(self) -> Self:
        for axis, length in zip(self.axes, self.shape[: len(self.axes)], strict=True):
            if not len(axis.mean) == len(axis.variance) == len(axis.background) == length:
                raise ValueError("the statistics do not fit the shape")
        return self

    @classmethod
    def of_site(cls, data: Dataset, rows: Rows) -> "InputStatistics":
        """Measure what a site shares about its training `rows`."""
        statistics = _measure(data, rows)
        if len(data.shape) > 1:
            return statistics
        # The largest value of a feature is one person's record, so only its number of bits is shared.
        bits = math.ceil(math.log2(statistics.largest + 1))
        return statistics.model_copy(update={"largest": 2.0**bits - 1})

    @classmethod
    def of_dataset(cls, data: Dataset) -> "InputStatistics":
        """Measure a data set's training rows. If it has sites, pool what they would share in a real federation."""
        if not data.site_assignment:
            return _measure(data, data.rows["train"])
        by_site = data.site_assignment.rows_by_site(data.rows["train"])
        return cls.pool([cls.of_site(data, rows) for rows in by_site if len(rows)])

    @classmethod
    def pool(cls, parts: Sequence["InputStatistics"]) -> "InputStatistics":
        """Combine the statistics of sites whose rows have one shape."""
        row_counts = [part.rows for part in parts]
        by_axis = zip(*(part.axes for part in parts), strict=False)
        return cls(
            shape=parts[0].shape,
            rows=sum(row_counts),
            pixels=all(part.pixels for part in parts),
            whole=all(part.whole for part in parts),
            negative=any(part.negative for part in parts),
            largest=max(part.largest for part in parts),
            axes=[AxisStatistics.pool(axes, row_counts) for axes in by_axis],
        )


def largest_magnitude(x: Array, rows: Rows) -> float:
    """Return the largest absolute value in some rows, without copying them."""
    flat = x.reshape(len(x), -1)
    return max(float(flat.max(axis=1)[rows].max()), -float(flat.min(axis=1)[rows].min()))


def _measure(data: Dataset, rows: Rows) -> InputStatistics:
    """Measure each position of a row in two passes, then sum the positions up along each axis."""
    total = np.zeros(data.shape)
    lowest = np.full(data.shape, np.inf)
    highest = -math.inf
    whole = True
    for chunk in _chunks(data.x, rows):
        total += chunk.sum(axis=0, dtype=float)
        lowest = np.minimum(lowest, chunk.min(axis=0))
        highest = max(highest, float(chunk.max()))
        whole = whole and (chunk.dtype.kind != "f" or np.array_equal(chunk, np.rint(chunk)))
    mean = total / len(rows)

    variance = np.zeros(data.shape)
    background = np.zeros(data.shape)
    for chunk in _chunks(data.x, rows):
        variance += np.square(chunk - mean).sum(axis=0) / len(rows)
        background += (chunk == lowest).sum(axis=0) / len(rows)

    axes = [0] if data.pixels else range(len(data.shape))
    return InputStatistics(
        shape=list(data.shape),
        rows=len(rows),
        pixels=data.pixels,
        whole=whole,
        negative=bool(lowest.min() < 0),
        largest=max(highest, -float(lowest.min())),
        axes=[_along_axis(axis, mean, variance, background) for axis in axes],
    )


def _along_axis(axis: int, mean: Array, variance: Array, background: Array) -> AxisStatistics:
    """Merge the statistics of all positions that have the same index on `axis`."""
    others = tuple(other for other in range(mean.ndim) if other != axis)
    return AxisStatistics(
        mean=mean.mean(axis=others).tolist(),
        variance=(variance.mean(axis=others) + mean.var(axis=others)).tolist(),
        background=background.mean(axis=others).tolist(),
    )


def _chunks(x: Array, rows: Rows) -> Iterator[Array]:
    """Yield `x[rows]` in pieces, since a copy of all rows in float64 could fill the memory."""
    size = max(1, _VALUES_PER_CHUNK // x[0].size)
    for start in range(0, len(rows), size):
        yield x[rows[start : start + size]]
