"""The little that a site tells the server about its data."""

import math
from dataclasses import replace
from typing import Annotated, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ...shared.storage.run_folder import Json
from ...shared.tasks.registry import task_from_record
from ...shared.tasks.task import LabelSummary
from ..dataset import MOST_CLASSES
from ..input_statistics import InputStatistics
from ..tables.features.moments import CentralMoments, ColumnStatistics, column_statistics

_FEWEST_SHARED = 5  # The rows behind any category or mean that leaves a site.
FEWEST_FOR_HIGHER_MOMENTS = 20
_MOST_EVEN_CATEGORIES = 20  # More categories than this, with none commoner than the others, may be people's names.
Count = Annotated[int, Field(ge=0, lt=2**40)]


class SiteDescription(BaseModel):
    """A site's summary of its data, which the server checks on arrival.

    Attributes:
        fingerprint: A hash of the data, by which a resumed run knows that it has not changed.
        header_fingerprint: For a table, a hash of its columns' names, which `fingerprint` leaves out.
        classes: The names of the site's classes, or of its strata if it has a `task`.
        counts: The rows of each class, in each split.
        inputs: For arrays and images, the statistics of the training rows.
        columns: For a table, the statistics of each column in the training rows.
        table: For a table, how it was read.
        task: The record of the task, unless that is classification.
        labels: What that task needs to know of the training labels.
        task_note: Which task was chosen and how to choose the other, if the labels leave that open.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fingerprint: str
    header_fingerprint: str | None = None
    classes: list[str] = Field(min_length=1, max_length=MOST_CLASSES)
    counts: tuple[list[Count], list[Count], list[Count]]
    inputs: InputStatistics | None = None
    columns: dict[str, ColumnStatistics] = Field(default_factory=dict)
    table: Json | None = None
    task: Json | None = None
    labels: LabelSummary = Field(default_factory=dict)
    task_note: str | None = None

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if bool(self.inputs) == bool(self.table):
            raise ValueError("a site has either arrays or a table")
        if any(len(counts) != len(self.classes) for counts in self.counts):
            raise ValueError("the counts do not fit the classes")
        return self

    @model_validator(mode="after")
    def _require_known_task(self) -> Self:
        if self.task:
            try:
                task_from_record(self.task).fitted_to([self.labels])
            except (KeyError, TypeError, ArithmeticError):
                raise ValueError("the task or the summary of its labels is unknown") from None
        return self


def shareable_statistics(frame: pd.DataFrame) -> dict[str, ColumnStatistics]:
    """Measure each column of a site's training rows, and withhold whatever could identify a row."""
    return {name: _withhold_rare_values(column) for name, column in column_statistics(frame).items()}


def _withhold_rare_values(column: ColumnStatistics) -> ColumnStatistics:
    if column.known < _FEWEST_SHARED:
        return ColumnStatistics("nothing", column.rows)
    if column.kind == "categories":
        # A rare category may be someone's name, and so may each of many small ones.
        if max(column.counts.values(), default=0) < column.known / _MOST_EVEN_CATEGORIES:
            return replace(column, counts={})
        return replace(column, counts={word: count for word, count in column.counts.items() if count >= _FEWEST_SHARED})
    if column.known >= FEWEST_FOR_HIGHER_MOMENTS:
        return column
    # Eight moments would give a few numbers away, so all but the mean and the variance are a normal distribution's.
    mean = column.plain.mean
    variance = column.plain.m2
    logarithmic = _normal_moments(math.asinh(mean), variance / (1 + mean**2))
    return replace(column, plain=_normal_moments(mean, variance), logarithmic=logarithmic)


def _normal_moments(mean: float, variance: float) -> CentralMoments:
    return CentralMoments(mean, variance, 0, 3 * variance**2)
