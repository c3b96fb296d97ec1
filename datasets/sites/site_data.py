"""One site's own data in a real federation, and the little that it tells the server about it."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from ...shared.arrays import Array, Rows, sha256
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ..dataset import FEWEST_ROWS, MOST_CLASSES, SPLITS, Dataset, Source
from ..layout import own_splits, table_files
from ..loading import read_source
from ..spec import DataSpec
from ..splits import keeping_together, split_sites
from ..tables.features.moments import Moments, Spread, moments
from ..tables.words import column_key

if TYPE_CHECKING:
    import pandas as pd

FEWEST_TOLD = 5  # The rows behind any category or moment that leaves a site.
_FEWEST_IN_FULL = 20
Count = Annotated[int, Field(ge=0, lt=2**40)]


class Description(BaseModel):
    """`counts` is splits × classes. An image has the `largest` magnitude, and anything else its `columns`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    fingerprint: str
    classes: list[str] = Field(min_length=1, max_length=MOST_CLASSES)
    counts: tuple[list[Count], list[Count], list[Count]]
    shape: list[Annotated[int, Field(ge=1, le=2**20)]] = Field(default_factory=list, max_length=3)
    largest: FiniteFloat = 0
    columns: dict[str, Moments] = Field(default_factory=dict)
    table: Json | None = None


@dataclass(frozen=True)
class Holding:
    """A table's columns stay in `frame` until the sites have agreed on their inputs."""

    data: Dataset
    frame: "pd.DataFrame | None" = None
    table: Json | None = None

    @classmethod
    def load(cls, spec: DataSpec) -> "Holding":
        if spec.label:
            return _table(spec)
        return cls(_split(str(spec.dataset), read_source(str(spec.dataset), spec.image_size)))

    def describe(self) -> Description:
        import pandas as pd

        data = self.data
        train = self.data.rows["train"]
        told = dict[str, object]()
        if self.frame is None and data.x.ndim > 2:
            told = {"shape": data.shape, "largest": float(data.scaling[1])}
        elif self.frame is None:
            told = {"shape": data.shape, "columns": _told(pd.DataFrame(data.x[train]))}
        else:
            told = {"columns": _told(self.frame.iloc[train])}
        cells = {} if self.frame is None else {"cells": pd.util.hash_pandas_object(self.frame).to_numpy()}
        fingerprint = sha256(cells | {"data": np.array(data.fingerprint)})[:16]
        counts = [data.class_counts(split).tolist() for split in SPLITS]
        known = {"fingerprint": fingerprint, "classes": data.classes, "counts": counts, "table": self.table}
        return Description.model_validate(known | told)

    def agreed(self, about: Json) -> tuple[Array, Rows]:
        """The inputs and labels, by the `data` entry of the run's records."""
        places = {column_key(name): place for place, name in enumerate(about["classes"])}
        # A class that has no rows here need not be one of the federation's.
        y = np.array([places.get(column_key(name), -1) for name in self.data.classes], np.int64)[self.data.y]
        if self.frame is None:
            return self.data.x, y
        from ..tables.features.encoder import Features

        return Features.from_json(about["table"]["features"]).transform(self.frame), y


def _table(spec: DataSpec) -> Holding:
    from ..tables.features.label_leaks import giving_away
    from ..tables.labels import label_classes
    from .files import read_together
    from .tables import read_classes

    files = table_files(spec.dataset)
    name = str(spec.dataset)
    read = read_together(files, spec, name)
    table = read.table
    splits = own_splits(files)
    label = table.column(spec.label or "", "--label")
    classes, y = label_classes(table.frame[label])
    if len(classes) != 1:  # A site may have one class, but must not tell amounts or names as its classes.
        read_classes(table, label)
    if not splits:
        read.require_one_coding(classes, y)
    kept = np.flatnonzero(y >= 0)
    given = np.array(splits or ["train"] * len(files))[read.file[kept]]
    groups = read.groups(kept, [label])
    given[:] = "train" if spec.split == "pooled" else given
    source = Source(np.empty((len(kept), 0)), y[kept], tuple(classes), given)
    data = keeping_together(groups, source, spec.split, lambda part, _: _split(name, part))
    frame = table.frame.drop(columns=label).take(kept)
    train = data.rows["train"]
    about = {"label": label, "header": spec.header, "unlabelled": len(y) - len(kept), **read.about(groups)}
    return Holding(data, frame, about | {"giveaways": giving_away(frame, data.y[train], train)})


def _split(name: str, source: Source) -> Dataset:
    """Unlike a whole data set, a site may have classes too rare to be in every split."""
    rows = {split: np.flatnonzero(source.given == split) for split in SPLITS}
    if not len(rows["test"]):
        present, y = np.unique(source.y, return_inverse=True)
        rows = split_sites(name, replace(source, y=y, classes=tuple(map(str, present))), np.zeros_like(y)).rows
    elif not len(rows["validation"]):
        train = np.random.default_rng(0).permutation(rows["train"])
        train = train[np.argsort(source.y[train], kind="stable")]
        rows |= {"train": np.delete(train, np.s_[3::7]), "validation": train[3::7]}
    if len(rows["train"]) < max(FEWEST_ROWS, FEWEST_TOLD) or not len(rows["validation"]):
        raise InputError(f"{name} has too few rows to train on and to hold some out. Give it at least 10.")
    return Dataset(name, source.x, source.y, source.classes, rows)


def _told(frame: "pd.DataFrame") -> dict[str, Moments]:
    return {name: _discreet(column) for name, column in moments(frame).items()}


def _discreet(column: Moments) -> Moments:
    """A rare category may be someone's name, as may each of many small ones. Eight moments give away a few numbers."""
    if column.known < FEWEST_TOLD:
        return Moments("nothing", column.rows)
    if column.kind == "categories":
        names = max(column.counts.values(), default=0) < column.known / _FEWEST_IN_FULL
        return replace(column, counts={word: n for word, n in column.counts.items() if n >= FEWEST_TOLD and not names})
    if column.known >= _FEWEST_IN_FULL:
        return column
    mean = column.plain.mean
    m2 = column.plain.m2
    return replace(column, plain=_normal(mean, m2), logarithmic=_normal(math.asinh(mean), m2 / (1 + mean**2)))


def _normal(mean: float, m2: float) -> Spread:
    return Spread(mean, m2, 0, 3 * m2**2)
