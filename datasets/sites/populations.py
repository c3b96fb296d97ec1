"""Who the patients of a site are: the figures behind the table of populations in a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...shared.arrays import Array
from ...shared.storage.run_folder import Json
from ...shared.tasks.regression import Regression
from ...shared.tasks.task import Task
from ..checks.sites import known_numbers, label_columns
from ..tables.features.encoder import Features
from ..tables.features.moments import CentralMoments, ColumnStatistics, count_categories
from ..tables.words import column_key
from ..task_labels import SURVIVAL_STRATA
from .description import SiteDescription

ALL_SITES = "all sites"
MOST_SITES = 12  # A wider table could not be read.
_MOST_COLUMNS = 60


def measure_population(frame: pd.DataFrame, labels: Array, task: Task, about: Json) -> dict[str, ColumnStatistics]:
    """Measure the label's columns and the inputs' of some rows, given what the records say `about` their table."""
    statistics = {}
    for name, values in label_columns(task, labels, about).items():
        if task.classes:
            counts = np.bincount(values, minlength=len(task.classes)).tolist()
            statistics[name] = _class_statistics(dict(zip(task.classes, counts, strict=True)))
        else:
            statistics[name] = _number_statistics(values, len(frame))
    for encoding, series in list(Features.from_json(about["features"]).with_columns(frame))[:_MOST_COLUMNS]:
        if encoding.categories:
            known, words = count_categories(series)
            statistics[encoding.name] = ColumnStatistics("categories", len(frame), known, counts=words)
        elif encoding.kind == "numbers":
            statistics[encoding.name] = _number_statistics(known_numbers(series), len(frame))
    return statistics


def pooled_population(
    sites: Mapping[str, SiteDescription], train_counts: dict[str, int], task: Task, about: Json
) -> Json:
    """Describe all training rows of a real federation, from what its sites have sent in any case."""
    rows = sum(train_counts.values())
    statistics = {}
    if task.classes:
        statistics[about["label"]] = _class_statistics(train_counts)
    elif isinstance(task, Regression):
        statistics[about["label"]] = ColumnStatistics("numbers", rows, rows, CentralMoments(task.offset, task.scale**2))
    elif "time" in about:
        share = train_counts[SURVIVAL_STRATA[1]] / rows
        statistics[about["label"]] = ColumnStatistics("numbers", rows, rows, CentralMoments(share, share * (1 - share)))
    by_key = [{column_key(column): own for column, own in site.columns.items()} for site in sites.values()]
    for encoding in Features.from_json(about["features"]).encodings[:_MOST_COLUMNS]:
        if encoding.kind != "dates":
            statistics[encoding.name] = ColumnStatistics.pool([own[column_key(encoding.name)] for own in by_key])
    return population_record(f"{ALL_SITES}, training rows", statistics, task, about) | {"rows": rows}


def _class_statistics(counts: dict[str, int]) -> ColumnStatistics:
    """Return the statistics of a label column, given its rows of each class."""
    rows = sum(counts.values())
    return ColumnStatistics("categories", rows, rows, counts=counts)


def population_record(name: str, statistics: Mapping[str, ColumnStatistics], task: Task, about: Json) -> Json:
    """Return a population as a run's records keep it. A category too rare to have an input is not named."""
    encodings = {column_key(encoding.name): encoding for encoding in Features.from_json(about["features"]).encodings}
    columns = {}
    for column, own in statistics.items():
        figures: dict[str, Any] = {"known": own.known}
        encoding = encodings.get(column_key(column))
        if encoding and encoding.categories:
            counts = dict.fromkeys(encoding.categories, 0)
            inputs = encoding.category_inputs
            for word in own.counts.keys() & inputs.keys():
                counts[encoding.categories[inputs[word]]] += own.counts[word]
            figures["counts"] = counts
        elif task.classes and not encoding:
            figures["counts"] = {label: own.counts.get(label, 0) for label in task.classes}
        else:
            figures |= {"mean": own.plain.mean, "variance": own.plain.m2}
        columns[column] = figures
    return {"name": name, "rows": max((own.rows for own in statistics.values()), default=0), "columns": columns}


def _number_statistics(values: Array, rows: int) -> ColumnStatistics:
    if not len(values):
        return ColumnStatistics("nothing", rows)
    return ColumnStatistics("numbers", rows, len(values), CentralMoments(float(values.mean()), float(values.var())))
