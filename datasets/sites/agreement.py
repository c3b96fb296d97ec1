"""What the sites of a federation agree on before round 1: their classes, and the form of their inputs."""

from collections import Counter
from collections.abc import Hashable, Mapping

import numpy as np

from ...shared.arrays import Array
from ...shared.errors import InputError, printable
from ...shared.storage.run_folder import Json
from ...shared.tasks.classification import Classification
from ...shared.tasks.registry import task_from_record, task_record
from ...shared.tasks.task import Task
from ..dataset import FEWEST_ROWS, MOST_CLASSES, SPLITS
from ..input_statistics import InputStatistics
from ..scaling import TABLE_SCALING
from ..tables.features.encoder import Features
from ..tables.labels import negative_first, no_positive_class_error, positive_last
from ..tables.parsing.conventions import pooled
from ..tables.words import column_key
from .classes import common_classes
from .description import SiteDescription
from .populations import pooled_population

SiteDescriptions = Mapping[str, SiteDescription]


def agree(sites: SiteDescriptions, classes: list[str], cure: str = "list them all in --classes") -> tuple[Json, Array]:
    """Check that the sites' data fits together, and pool their descriptions.

    Args:
        sites: Each site's description, in client order.
        classes: The classes that the user listed, if any.
        cure: What an error tells the user to do if no site has all classes.

    Returns:
        The `data` entry of the run's records, and the row counts as sites × splits × classes. For arrays, the entry has
        the pooled `statistics` in place of a scaling, which also depends on the model.
    """
    kinds = {name: _kind_of_data(site) for name, site in sites.items()}
    _require_alike(kinds, "Give all sites data of one kind, or pass --image-size.")
    tasks = {name: _kind_of_labels(site) for name, site in sites.items()}
    _require_alike(tasks, "Give all sites labels of one kind, and say which with --task.")
    first = next(iter(sites.values()))
    positive = (first.table or {}).get("positive")  # The server gives every site the same.
    task: Task
    if first.task:
        if positive is not None:
            raise no_positive_class_error()
        if classes:
            raise InputError(f"The sites have {_kind_of_labels(first)}, and no classes. Leave out --classes.")
        classes = _agree_on_strata(sites)
        task = task_from_record(first.task).fitted_to([site.labels for site in sites.values()])
    else:
        classes = _agree_on_classes(sites, classes, positive, cure)
        task = Classification(tuple(classes), ranks_each_class=bool(first.table))
    notes = [printable(site.task_note) for site in sites.values() if site.task_note]
    about_task = {"task": task_record(task)} | ({"task_note": notes[0]} if notes else {})
    counts = np.array([_counts_among(classes, name, site) for name, site in sites.items()])
    rows = dict(zip(SPLITS, counts.sum(axis=(0, 2)).tolist(), strict=True))
    arrays = {name: site.inputs for name, site in sites.items() if site.inputs}
    inputs = _agree_on_arrays(arrays) if arrays else _agree_on_table(sites)
    if not arrays:
        train_counts = dict(zip(classes, counts[:, 0].sum(axis=0).tolist(), strict=True))
        inputs["populations"] = [pooled_population(sites, train_counts, task, inputs["table"])]
    return {"name": "the sites' data", **inputs, "classes": classes, **about_task, "rows": rows}, counts


def _kind_of_data(site: SiteDescription) -> str:
    if not site.inputs:
        return "a table"
    shape = site.inputs.shape
    return f"rows of {shape[0]} numbers" if len(shape) == 1 else f"images of {' × '.join(map(str, shape))}"


def _kind_of_labels(site: SiteDescription) -> str:
    if not site.task:
        return "labels for classification"
    names = f" ({', '.join(map(column_key, site.task['names']))})" if "names" in site.task else ""
    return f"labels for {site.task['kind']}{names}"


def _agree_on_strata(sites: SiteDescriptions) -> list[str]:
    """Return the strata of a task without classes, which every site names alike."""
    strata = {name: f"the strata {', '.join(site.classes)}" for name, site in sites.items()}
    _require_alike(strata, "Give all sites this version of flkit.")
    return next(iter(sites.values())).classes


def _require_alike(found: Mapping[str, Hashable], cure: str) -> None:
    """Name the first site that has something else than most sites have."""
    usual = Counter(found.values()).most_common(1)[0][0]
    usual_site = next(site for site, value in found.items() if value == usual)
    for site, value in found.items():
        if value != usual:
            raise InputError(f"Site {site} has {value}, and site {usual_site} has {usual}. {cure}")


def _held_classes(site: SiteDescription) -> dict[str, Array]:
    """Return the counts per split of each class that has rows at a site."""
    by_class = np.array(site.counts).T
    return {name: counts for name, counts in zip(site.classes, by_class, strict=True) if counts.any()}


def _agree_on_classes(sites: SiteDescriptions, given: list[str], positive: str | None, cure: str) -> list[str]:
    named = {name: site.classes for name, site in sites.items()}
    held = {name: list(_held_classes(site)) for name, site in sites.items()}
    classes = common_classes(named, held, given, cure)
    distinct = {column_key(name) for name in classes}
    if len(distinct) != len(classes) or not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(f"The sites' classes are {', '.join(classes[:9])}. It takes 2 to {MOST_CLASSES}, each once.")
    are_tables = all(site.table for site in sites.values())
    if not are_tables or (given and positive is None):
        return classes
    return positive_last(negative_first(classes), positive)


def _counts_among(classes: list[str], name: str, site: SiteDescription) -> Array:
    """Return a site's row counts as splits × the federation's classes."""
    numbers = {column_key(label): number for number, label in enumerate(classes)}
    counts = np.zeros((len(SPLITS), len(classes)), int)
    for label, per_split in _held_classes(site).items():
        counts[:, numbers[column_key(label)]] += per_split
    if counts[0].sum() < FEWEST_ROWS or not counts.sum(axis=1).all():
        raise InputError(f"Site {name} has too few rows to train, validate and test. Give it at least 10.")
    return counts


def _agree_on_arrays(sites: Mapping[str, InputStatistics]) -> Json:
    statistics = InputStatistics.pool(list(sites.values()))
    largest = {name: site.largest for name, site in sites.items()}
    faintest = min(largest, key=largest.__getitem__)
    brightest = max(largest, key=largest.__getitem__)
    if len(statistics.shape) > 1 and largest[brightest] > 16 * largest[faintest]:
        raise InputError(
            f"The images of site {faintest} reach {largest[faintest]:g}, and those of site {brightest} "
            f"{largest[brightest]:g}. Save them on one scale."
        )
    return {"shape": statistics.shape, "statistics": statistics.model_dump()}


def _agree_on_table(sites: SiteDescriptions) -> Json:
    columns = {
        name: {column_key(column): statistics for column, statistics in site.columns.items()}
        for name, site in sites.items()
    }
    spellings: dict[str, str] = {}
    for site in sites.values():
        for column in site.columns:
            spellings.setdefault(column_key(column), column)
    for key, column in spellings.items():
        found = {name: f'{"the" if key in own else "no"} column "{column}"' for name, own in columns.items()}
        _require_alike(found, "Give all sites the same columns, or --drop it where it is.")

    # The columns are sorted, as in a simulation, so that their order in a site's file changes nothing.
    features = Features.agree(
        {f"site {name}": {spellings[key]: own[key] for key in sorted(spellings)} for name, own in columns.items()}
    )
    if not features.width:
        raise InputError("The sites' tables have no column to learn from. Add some beside the label.")

    tables = {f"site {name}": site.table or {} for name, site in sites.items()}
    leaks = {
        spellings[column_key(column)]: auc
        for table in tables.values()
        for column, auc in table.get("giveaways", {}).items()
    }
    with_leak_metric = next((table for table in tables.values() if "leak_metric" in table), None)
    about = next(iter(tables.values())) | {
        **({"leak_metric": with_leak_metric["leak_metric"]} if with_leak_metric else {}),
        "sites": list(sites),
        "unlabelled": sum(int(table["unlabelled"]) for table in tables.values()),
        "features": features.to_json(),
        "conventions": pooled({name: table.get("conventions", {}) for name, table in tables.items()}),
        "together": next((table["together"] for table in tables.values() if table.get("together")), None),
        "giveaways": {column: auc for column, auc in leaks.items() if column in features.columns},
    }
    return {"shape": [features.width], **TABLE_SCALING.to_json(), "table": about}
