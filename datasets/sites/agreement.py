"""What the sites of a real federation agree on before round 1: their classes, their columns, and the scaling."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping

import numpy as np

from ...shared.arrays import Array
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ..dataset import FEWEST_ROWS, MOST_CLASSES, SPLITS
from ..tables.features.encoder import Features
from ..tables.features.moments import Moments
from ..tables.parsing.conventions import pooled
from ..tables.words import column_key
from .classes import common_classes
from .site_data import Description

Sites = Mapping[str, Description]


def agree(sites: Sites, classes: list[str]) -> tuple[Json, Array]:
    """The `data` entry of the run's records, and the sites' counts: sites × splits × classes."""
    _require_alike(sites, lambda site: _form(site), "Give all sites data of one kind, or pass --image-size.")
    classes = _classes(sites, classes)
    places = {column_key(name): n for n, name in enumerate(classes)}
    counts = np.zeros((len(sites), 3, len(classes)), int)
    for own, (name, site) in zip(counts, sites.items(), strict=True):
        for label, column in _held(site).items():
            own[:, places[column_key(label)]] += column
        if own[0].sum() < FEWEST_ROWS or not own.sum(axis=1).all():
            raise InputError(f"Site {name} has too few rows to train, validate and test. Give it at least 10.")
    rows = dict(zip(SPLITS, counts.sum(axis=(0, 2)).tolist(), strict=True))
    return {"name": "the sites' data", **_inputs(sites), "classes": classes, "rows": rows}, counts


def _form(site: Description) -> str:
    if site.table:
        return "a table"
    return (
        f"rows of {site.shape[0]} numbers" if len(site.shape) == 1 else f"images of {' × '.join(map(str, site.shape))}"
    )


def _require_alike(sites: Sites, trait: Callable[[Description], Hashable], cure: str) -> None:
    found = {name: trait(site) for name, site in sites.items()}
    usual = Counter(found.values()).most_common(1)[0][0]
    for name in (name for name in found if found[name] != usual):
        other = next(other for other in found if found[other] == usual)
        raise InputError(f"Site {name} has {found[name]}, and site {other} has {usual}. {cure}")


def _held(site: Description) -> dict[str, Array]:
    """The classes that have rows."""
    return {name: column for name, column in zip(site.classes, np.array(site.counts).T, strict=True) if column.any()}


def _classes(sites: Sites, given: list[str]) -> list[str]:
    named = {name: site.classes for name, site in sites.items()}
    held = {n: list(_held(s)) for n, s in sites.items()}
    classes = common_classes(named, held, given, "list them all in --classes")
    if not 2 <= len(set(map(column_key, classes))) == len(classes) <= MOST_CLASSES:
        raise InputError(f"The sites' classes are {', '.join(classes[:9])}. It takes 2 to {MOST_CLASSES}, each once.")
    return classes


def _inputs(sites: Sites) -> Json:
    first = next(iter(sites.values()))
    if first.table:
        return _table(sites, first.table)
    if len(first.shape) == 1:
        spreads = [Moments.pool([site.columns[name] for site in sites.values()]).plain for name in first.columns]
        return {"shape": first.shape, "offset": [s.mean for s in spreads], "scale": [s.m2**0.5 or 1 for s in spreads]}
    largest = {name: site.largest for name, site in sites.items()}
    faint = min(largest, key=largest.__getitem__)
    bright = max(largest, key=largest.__getitem__)
    if largest[bright] > 16 * largest[faint]:
        raise InputError(
            f"The images of site {faint} reach {largest[faint]:g}, and those of site {bright} {largest[bright]:g}. "
            "Save them on one scale."
        )
    return {"shape": first.shape, "offset": 0.0, "scale": largest[bright]}


def _table(sites: Sites, about: Json) -> Json:
    names = {column_key(column): column for site in reversed(list(sites.values())) for column in site.columns}
    for key, column in names.items():
        _require_alike(
            sites,
            lambda site: f'{"the" if key in map(column_key, site.columns) else "no"} column "{column}"',  # noqa: B023
            "Give all sites the same columns, or --drop it where it is.",
        )
    features = Features.agree(
        {f"site {name}": {names[column_key(c)]: m for c, m in site.columns.items()} for name, site in sites.items()}
    )
    if not features.width:
        raise InputError("The sites' tables have no column to learn from. Add some beside the label.")
    told = {f"site {name}": site.table or {} for name, site in sites.items()}
    giveaways = {names[column_key(c)]: auc for own in told.values() for c, auc in own.get("giveaways", {}).items()}
    table = about | {
        "sites": list(sites),
        "unlabelled": sum(int(own["unlabelled"]) for own in told.values()),
        "features": features.to_json(),
        "conventions": pooled({name: own.get("conventions", {}) for name, own in told.items()}),
        "together": next(filter(None, (own.get("together") for own in told.values())), None),
        "giveaways": {column: auc for column, auc in giveaways.items() if column in features.columns},
    }
    return {"shape": [features.width], "offset": 0.0, "scale": 1.0, "table": table}
