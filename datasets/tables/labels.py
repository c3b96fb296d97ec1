"""A table's label column as classes, or as numbers to predict."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ...shared.arrays import Array
from ...shared.errors import InputError
from ..dataset import MOST_CLASSES
from .reader import Table
from .words import GAPS, MISSING, as_code, as_text, folded, in_natural_order, tidy, with_stray_stops

_MOST_CODES = 20  # More distinct whole numbers than this are amounts, unless classes are asked for.
_NEGATIVE = ("no", "n", "false", "negative", "neg", "-", "absent", "normal", "healthy", "control", "benign", "none")


@dataclass(frozen=True)
class Labels:
    """Where a row's label is not `known`, `y` is -1 for classes and NaN for regression."""

    task: Literal["binary", "multiclass", "regression"]
    classes: tuple[str, ...]
    y: Array
    known: Array


def read_labels(table: Table, column: str, task: Literal["auto", "classification", "regression"] = "auto") -> Labels:
    column = table.column(column, "--label")
    series = table.frame[column]
    where = f'Column "{column}" of {table.name}'
    if series.dtype.kind == "M":
        raise InputError(f"{where} holds dates. Give --label a column of classes or numbers.")
    if task == "regression" and isinstance(series.dtype, pd.CategoricalDtype):
        with suppress(ValueError):
            series = series.astype(np.float64)
    values = series.dropna().unique()
    numeric = series.dtype == np.float64
    if task == "regression" and not numeric:
        raise InputError(f"{where} holds no numbers, which regression needs. Ask for classification.")
    amounts = numeric and len(values) > 2 and (len(values) > _MOST_CODES or bool((values % 1).any()))
    if task == "auto" and amounts and len(values) == 3 and series.count() > _MOST_CODES:
        for stray in (value for value in values if value % 1 and (series == value).sum() == 1):
            raise InputError(f"{where} holds two classes, and in one row {stray:g}. Correct it or remove the row.")
    if len(values) > 1 and (task == "regression" or (task == "auto" and amounts)):
        return Labels("regression", (), series.to_numpy(np.float64, copy=True), series.notna().to_numpy(copy=True))
    classes, y = _classes(series)
    if len(classes) < 2:
        found = f'only "{classes[0]}"' if classes else "no value"
        raise InputError(f"{where} holds {found}, so there is nothing to learn. Give --label another column.")
    if len(classes) > MOST_CLASSES or (len(classes) > _MOST_CODES and 2 * len(classes) > (y >= 0).sum()):
        raise InputError(
            f"{where} has {len(classes):,} different values in {(y >= 0).sum():,} rows, too many for classes "
            f"(at most {MOST_CLASSES:,}, of two rows each on average). Give --label another column, or group them."
        )
    return Labels("binary" if len(classes) == 2 else "multiclass", classes, y, y >= 0)


def group(series: pd.Series, missing: Collection[str] = MISSING) -> tuple[list[str], Array]:
    """The distinct values whatever their case and spaces, in natural order, and each row's place among them or -1."""
    codes, values = pd.factorize(series)
    words = [
        str(value).lower() if isinstance(value, bool | np.bool_) else as_code(tidy(as_text(value))) for value in values
    ]
    spelled: dict[str, str] = {}
    for _, word in sorted(zip(-np.bincount(codes[codes >= 0], minlength=len(words)), words, strict=True)):
        spelled.setdefault(folded(word), word)  # The commonest spelling.
    strays = with_stray_stops(spelled.keys() - set(missing))
    unnamed = {*missing, *strays}
    names = in_natural_order(word for key, word in spelled.items() if key not in unnamed)
    places = {folded(name): place for place, name in enumerate(names)}
    places |= {key: places[key[:-1]] for key in strays}
    return names, np.array([*(places.get(folded(word), -1) for word in words), -1], np.int64)[codes]


def label_classes(series: pd.Series) -> tuple[list[str], Array]:
    """Beside two classes, "unknown" or a dash is no label. But "none" is an answer, and so is "-" beside "+"."""
    names, y = group(series)
    gaps = GAPS - {"none", "-" if "+" in names else ""}
    return group(series, gaps) if len(names) > 2 == sum(folded(name) not in gaps for name in names) else (names, y)


def _classes(series: pd.Series) -> tuple[tuple[str, ...], Array]:
    names, y = label_classes(series)
    negative = [folded(name) in _NEGATIVE or folded(name).startswith(("no ", "not ", "non-")) for name in names]
    if negative == [False, True]:
        return (names[1], names[0]), np.where(y < 0, y, 1 - y)
    return tuple(names), y
