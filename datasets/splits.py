"""Training, validation and test rows. They depend on the data alone, never on a run's seed."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..shared.arrays import Rows
from ..shared.errors import InputError
from .dataset import MOST_CLASSES, SPLITS, Dataset, Source

if TYPE_CHECKING:
    from .tables.identifiers import Groups

_RANDOM_STATE = 42
_TURNS = np.array([0, 0, 2, 0, 1, 2, 0, 0, 2, 0])  # Which of SPLITS each of ten rows in turn goes to.


def split_source(name: str, source: Source, how: str) -> Dataset:
    """Pool and split 60/10/30, or keep the source's own splits and take validation rows from its training rows."""
    if not 2 <= len(source.classes) <= MOST_CLASSES:
        raise InputError(f"{name} has {len(source.classes)} distinct labels. flkit classifies 2 to {MOST_CLASSES}.")
    train, validation, test = (np.flatnonzero(source.given == split) for split in SPLITS)
    if how == "official" and not len(test):
        raise InputError(f"{name} has no test split of its own. Leave out --split official.")
    if pooled := how == "pooled" or not len(test):
        train, rest = _stratified(name, source, np.arange(len(source.y)), 6, 10)
        validation, test = _stratified(name, source, rest, 1, 4)
    elif not len(validation):
        train, validation = _stratified(name, source, train, 6, 7)
    if unseen := sorted(set(source.y.tolist()) - set(source.y[train].tolist())):
        raise InputError(
            f'In {name}, class "{source.classes[unseen[0]]}" has no training rows. '
            "Check that every split spells its labels alike, or pass --split pooled."
        )
    rows = {"train": train, "validation": validation, "test": test}
    return Dataset(name, source.x, source.y, source.classes, rows, pooled)


def split_sites(name: str, source: Source, site: Rows) -> Dataset:
    """60/10/30 within each site, and within each of its classes as nearly as their sizes allow."""
    order = np.lexsort((np.random.default_rng(_RANDOM_STATE).random(len(site)), source.y, site))
    place = np.arange(len(site)) - np.searchsorted(site[order], site[order])
    split = np.empty_like(site)
    split[order] = _TURNS[place % len(_TURNS)]
    for label in np.setdiff1d(source.y, source.y[split == 0]):  # A rare class can miss every turn.
        split[np.argmax(source.y == label)] = 0
    rows = {split_name: np.flatnonzero(split == number) for number, split_name in enumerate(SPLITS)}
    if not all(map(len, rows.values())):
        raise InputError(f"The sites of {name} are too small to hold rows out. Give them at least 10 labelled rows.")
    return Dataset(name, source.x, source.y, source.classes, rows, pooled=True)


def keeping_together(
    groups: "Groups | None", source: Source, how: str, split: Callable[[Source, Rows], Dataset]
) -> Dataset:
    """`split` sees one row of each group, that of its rarest class, and its place in `source`. The others follow."""
    if not groups:
        return split(source, np.arange(len(source.y)))
    # A source's own splits stand, but under auto only if they part no group.
    pooled = how == "pooled" or "test" not in source.given
    given = np.zeros_like(source.y) if pooled else np.unique(source.given, return_inverse=True)[1]
    codes = groups.codes * len(SPLITS) + given
    if how != "official" and (parted := len(np.unique(codes)) - len(np.unique(groups.codes))):
        raise InputError(
            f"Rows {groups.what} are in more than one of the given splits ({parted:,} times), so scores would be too "
            "high. Keep them in one file. To split anew pass --split pooled, or to keep yours --split official."
        )
    order = np.argsort(np.bincount(source.y)[source.y], kind="stable")
    heads = np.sort(order[np.unique(codes[order], return_index=True)[1]])
    try:
        data = split(replace(source, y=source.y[heads], given=source.given[heads]), heads)
    except InputError as error:
        raise InputError(f"{error} Rows {groups.what} count as one.") from None
    rows = {name: np.flatnonzero(np.isin(codes, codes[heads[part]])) for name, part in data.rows.items()}
    return replace(data, y=source.y, rows=rows)


def _shuffled_classes(data: Dataset, rows: Rows, rng: np.random.Generator) -> list[Rows]:
    labels = data.y[rows]
    return [rng.permutation(rows[labels == label]) for label in range(len(data.classes))]


def for_silos(data: Dataset) -> Dataset:
    """70/30 in each class, of all rows but the test's."""
    rng = np.random.default_rng(_RANDOM_STATE)
    rows = np.sort(np.append(data.rows["train"], data.rows["validation"]))
    by_class = _shuffled_classes(data, rows, rng)
    validation, train = zip(*(np.split(part, [len(part) * 3 // 10]) for part in by_class), strict=True)
    return replace(data, rows=data.rows | {"train": np.concatenate(train), "validation": np.concatenate(validation)})


def thinned(data: Dataset, wanted: int) -> Dataset:
    """The same share of each class in each split, rounded up so that none is lost."""
    rng = np.random.default_rng(_RANDOM_STATE)
    kept = {}
    for split, rows in data.rows.items():
        by_class = _shuffled_classes(data, rows, rng)
        kept[split] = np.concatenate([part[: -(-len(part) * wanted // len(data.y))] for part in by_class])
    return replace(data, rows=kept) if wanted < len(data.y) else data


def _stratified(name: str, source: Source, rows: Rows, parts: int, whole: int) -> tuple[Rows, Rows]:
    from sklearn.model_selection import train_test_split  # Takes a second, which a cached data set is spared.

    try:
        first, second = train_test_split(
            rows, train_size=len(rows) * parts // whole, stratify=source.y[rows], random_state=_RANDOM_STATE
        )
    except ValueError:
        counts = np.bincount(source.y)
        rarest = min(np.unique(source.y[rows]), key=lambda label: counts[label])
        raise InputError(
            f'{name} has too few rows to split by class: class "{source.classes[rarest]}" has {counts[rarest]}. '
            "Give every class at least 10, or leave the rare ones out."
        ) from None
    return first, second
