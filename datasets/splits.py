"""Splitting rows for training, validation and testing. The splits depend on the data alone, never on a run's seed."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..shared.arrays import Rows
from ..shared.errors import InputError
from .dataset import MOST_CLASSES, SPLITS, Dataset, RawData

if TYPE_CHECKING:
    from .tables.identifiers import RowGroups

SplitRows = dict[str, Rows]
FEWEST_SITE_ROWS = 5  # The training rows that a site of a real federation needs.
_RANDOM_STATE = 42
# The split of each of ten consecutive rows, as an index into SPLITS. Any run of rows is then split about 60/10/30.
_SPLIT_CYCLE = np.array([0, 0, 2, 0, 1, 2, 0, 0, 2, 0])


def with_splits(name: str, raw: RawData, rows: SplitRows, *, pooled: bool) -> Dataset:
    """Make a data set from what was read and the rows of each split."""
    return Dataset(
        name,
        raw.x,
        raw.y,
        raw.classes,
        rows,
        pooled,
        pixels=raw.pixels,
        site_assignment=raw.site_assignment,
        numeric=raw.numeric,
        task_note=raw.task_note,
    )


def split_dataset(name: str, raw: RawData, mode: str) -> Dataset:
    """Pool all rows and split them 60/10/30, or keep the given splits. `mode` is auto, pooled or official."""
    if not raw.numeric and not 2 <= len(raw.classes) <= MOST_CLASSES:
        raise InputError(f"{name} has {len(raw.classes)} distinct labels. flkit classifies 2 to {MOST_CLASSES}.")
    rows = _given_rows(raw)
    require_test_split(name, raw, mode)
    pooled = mode == "pooled" or not len(rows["test"])
    sites = raw.site_assignment
    if pooled and sites:
        rows = split_sites_jointly(name, raw.y, sites.of_row)
    elif pooled:
        rows = _split_pooled(name, raw.y)
    elif sites and not len(rows["validation"]):
        parts = [_hold_out_validation(raw.y, train) for train in sites.rows_by_site(rows["train"])]
        rows["train"] = np.concatenate([train for train, _ in parts])
        rows["validation"] = np.concatenate([validation for _, validation in parts])
    elif not len(rows["validation"]):
        rows["train"], rows["validation"] = _split_off_validation(name, raw.y, rows["train"])
    untrained = np.setdiff1d(raw.y, raw.y[rows["train"]])
    if len(untrained):
        raise InputError(
            f'In {name}, class "{raw.classes[untrained[0]]}" has no training rows. '
            "Check that every split spells its labels alike, or pass --split pooled."
        )
    return with_splits(name, raw, rows, pooled=pooled)


def require_test_split(name: str, raw: RawData, mode: str) -> None:
    """Refuse `--split official` for data that came with no test split."""
    if mode == "official" and "test" not in raw.given_split:
        raise InputError(f"{name} has no test split of its own. Leave out --split official.")


def split_one_site(name: str, raw: RawData) -> SplitRows:
    """Split the rows of one site, which knows nothing of the others. Simulated and real sites both use this.

    Unlike a whole data set, a site may have classes that are too rare to be in every split.
    """
    rows = _given_rows(raw)
    if not len(rows["test"]):
        rows = split_sites_jointly(name, raw.y, np.zeros_like(raw.y))
    elif not len(rows["validation"]):
        rows["train"], rows["validation"] = _hold_out_validation(raw.y, rows["train"])
    if len(rows["train"]) < FEWEST_SITE_ROWS or not len(rows["validation"]):
        raise InputError(f"{name} has too few rows to train on and to hold some out. Give it at least 10.")
    return rows


def split_sites_jointly(name: str, labels: Rows, site: Rows) -> SplitRows:
    """Split every site 60/10/30 in one pass, and each of its classes as nearly so as their sizes allow."""
    shuffle = np.random.default_rng(_RANDOM_STATE).random(len(site))
    order = np.lexsort((shuffle, labels, site))
    place_in_site = np.arange(len(site)) - np.searchsorted(site[order], site[order])
    split_of_row = np.empty_like(site)
    split_of_row[order] = _SPLIT_CYCLE[place_in_site % len(_SPLIT_CYCLE)]
    # All rows of a rare class can fall outside the training split, which then takes the first of them.
    for label in np.setdiff1d(labels, labels[split_of_row == 0]):
        split_of_row[np.argmax(labels == label)] = 0
    rows = {split: np.flatnonzero(split_of_row == number) for number, split in enumerate(SPLITS)}
    if not all(len(part) for part in rows.values()):
        raise InputError(f"The sites of {name} are too small to hold rows out. Give them at least 10 labelled rows.")
    return rows


def split_by_group(
    groups: "RowGroups | None", raw: RawData, mode: str, split: Callable[[RawData, Rows], SplitRows]
) -> SplitRows:
    """Split a table so that the rows of a group, such as one patient's, stay together.

    Each group is represented by one row, that of its rarest class. `split` receives these rows and their numbers in
    `raw`, and the other rows follow their representative.
    """
    if not groups:
        return split(raw, np.arange(len(raw.y)))
    codes = groups.codes * len(SPLITS)
    if mode != "pooled" and "test" in raw.given_split:
        # The given splits stand, so a group that lies in two of them counts as two groups.
        codes = codes + np.unique(raw.given_split, return_inverse=True)[1]
    divided = len(np.unique(codes)) - len(np.unique(groups.codes))
    if divided and mode != "official":
        raise InputError(
            f"Rows {groups.what} are in more than one of the given splits ({divided:,} times), so scores would be too "
            "high. Keep them in one file. To split anew pass --split pooled, or to keep yours --split official."
        )
    rarest_first = np.argsort(np.bincount(raw.y)[raw.y], kind="stable")
    _, first_of_group = np.unique(codes[rarest_first], return_index=True)
    representatives = np.sort(rarest_first[first_of_group])
    reduced = replace(raw, y=raw.y[representatives], given_split=raw.given_split[representatives])
    try:
        rows = split(reduced, representatives)
    except InputError as error:
        raise InputError(f"{error} Rows {groups.what} count as one.") from None
    return {name: np.flatnonzero(np.isin(codes, codes[representatives[part]])) for name, part in rows.items()}


def for_silos(data: Dataset) -> Dataset:
    """Keep the test split, and split all other rows 70/30 in each class for training and validation."""
    rng = np.random.default_rng(_RANDOM_STATE)
    rows = np.sort(np.append(data.rows["train"], data.rows["validation"]))
    train = []
    validation = []
    for class_rows in _shuffled_by_class(data, rows, rng):
        cut = len(class_rows) * 3 // 10
        validation.append(class_rows[:cut])
        train.append(class_rows[cut:])
    return replace(data, rows=data.rows | {"train": np.concatenate(train), "validation": np.concatenate(validation)})


def subsampled(data: Dataset, wanted: int | None) -> Dataset:
    """Keep about `wanted` rows: the same share of each class in each split, rounded up so that no class is lost."""
    total = len(data.y)
    if wanted is None or wanted >= total:
        return data
    rng = np.random.default_rng(_RANDOM_STATE)
    kept = {}
    for split, rows in data.rows.items():
        by_class = _shuffled_by_class(data, rows, rng)
        kept[split] = np.concatenate([part[: (len(part) * wanted + total - 1) // total] for part in by_class])
    return replace(data, rows=kept)


def _given_rows(raw: RawData) -> SplitRows:
    return {split: np.flatnonzero(raw.given_split == split) for split in SPLITS}


def _hold_out_validation(labels: Rows, train: Rows) -> tuple[Rows, Rows]:
    """Take every seventh of a site's training rows for validation, class by class. Return the rest, and those."""
    shuffled = np.random.default_rng(0).permutation(train)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    held_out = np.s_[3::7]
    return np.delete(by_class, held_out), by_class[held_out]


def _shuffled_by_class(data: Dataset, rows: Rows, rng: np.random.Generator) -> list[Rows]:
    labels = data.y[rows]
    return [rng.permutation(rows[labels == label]) for label in range(len(data.classes))]


def _split_pooled(name: str, labels: Rows) -> SplitRows:
    """Split all rows 60/10/30 in each class. A class too rare for that trains, and may be in no other split."""
    try:
        train, held_out = _stratified(labels, np.arange(len(labels)), 6, 10)
        validation, test = _stratified(labels, held_out, 1, 4)
    except ValueError:
        _require_enough_rows(name, labels)
        return split_sites_jointly(name, labels, np.zeros_like(labels))
    return {"train": train, "validation": validation, "test": test}


def _split_off_validation(name: str, labels: Rows, train: Rows) -> tuple[Rows, Rows]:
    """Return six sevenths of each class's training rows, and the rest for validation."""
    try:
        return _stratified(labels, train, 6, 7)
    except ValueError:
        _require_enough_rows(name, labels[train])
    kept, validation = _hold_out_validation(labels, train)
    is_last_of_class = ~np.isin(labels[validation], labels[kept])
    if is_last_of_class.all():
        raise _too_few_rows(name, labels[train])
    return np.append(kept, validation[is_last_of_class]), validation[~is_last_of_class]


def _require_enough_rows(name: str, labels: Rows) -> None:
    if len(labels) < max(len(_SPLIT_CYCLE), 2 * len(np.unique(labels))):
        raise _too_few_rows(name, labels)


def _too_few_rows(name: str, labels: Rows) -> InputError:
    return InputError(
        f"{name} has too few rows to split by class: {len(labels):,}. Give it at least 10, and most classes several."
    )


def _stratified(labels: Rows, rows: Rows, parts: int, whole: int) -> tuple[Rows, Rows]:
    """Divide `rows` in two with the same mix of classes, of which the first gets `parts` in every `whole` rows.

    Raises:
        ValueError: A class has too few rows.
    """
    from sklearn.model_selection import train_test_split  # It takes a second, which a cached data set is spared.

    first, second = train_test_split(
        rows, train_size=len(rows) * parts // whole, stratify=labels[rows], random_state=_RANDOM_STATE
    )
    return first, second
