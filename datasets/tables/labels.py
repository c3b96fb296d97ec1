"""Reading a table's label column as classes, or as numbers to predict."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from ...shared.arrays import Array
from ...shared.errors import InputError, printable
from ..dataset import MOST_CLASSES
from ..task_labels import MOST_CODES, TaskChoice, choose_task
from .reader import Table
from .words import GAPS, MISSING, as_text, folded, in_natural_order, tidy, with_stray_full_stop, without_zero_decimals

_NEGATIVE = ("no", "n", "false", "negative", "neg", "-", "absent", "normal", "healthy", "control", "benign", "none")
_ADVERSE = {
    *("died", "dead", "death", "deceased", "expired", "fatal", "non-survivor", "nonsurvivor"),
    *("relapse", "relapsed", "recurrence", "recurred", "progression", "progressed", "readmitted", "readmission"),
    *("deteriorated", "failed", "failure", "ill", "sick", "disease", "diseased", "infected", "malignant", "cancer"),
}


@dataclass(frozen=True)
class Labels:
    """The labels of a table. Where a row's label is not `known`, `y` is -1 for classes and NaN for regression.

    `note` says which task was chosen and how to choose the other, if the labels could be classes or numbers.
    """

    task: Literal["binary", "multiclass", "regression"]
    classes: tuple[str, ...]
    y: Array
    known: Array
    note: str | None = None


def read_labels(table: Table, column: str, task: Literal["auto", "classification", "regression"] = "auto") -> Labels:
    """Read the label column. Under "auto", `choose_task` says whether numbers are classes."""
    column = table.column(column, "--label")
    series = table.frame[column]
    where = f'Column "{column}" of {table.name}'
    if series.dtype.kind == "M":
        raise InputError(f"{where} holds dates. Give --label a column of classes or numbers.")
    if task == "regression":
        series = label_numbers(series, where)
    choice = _chosen_task(series, column, where) if task == "auto" else TaskChoice(task == "regression")
    if choice.is_regression and series.nunique() > 1:
        return Labels(
            "regression", (), series.to_numpy(np.float64, copy=True), series.notna().to_numpy(copy=True), choice.note
        )

    natural_order, y = label_classes(series)
    classes = negative_first(natural_order)
    known = y >= 0
    if classes != natural_order:
        y = np.where(known, 1 - y, y)
    if len(classes) < 2:
        found = f'only "{classes[0]}"' if classes else "no value"
        raise InputError(f"{where} holds {found}, so there is nothing to learn. Give --label another column.")
    if len(classes) > MOST_CLASSES or (len(classes) > MOST_CODES and 2 * len(classes) > known.sum()):
        raise InputError(
            f"{where} has {len(classes):,} different values in {known.sum():,} rows, too many for classes "
            f"(at most {MOST_CLASSES:,}, of two rows each on average). Give --label another column, or group them."
        )
    return Labels("binary" if len(classes) == 2 else "multiclass", tuple(classes), y, known, choice.note)


def label_classes(series: pd.Series) -> tuple[list[str], Array]:
    """Return a label column's classes in natural order, and each row's class, or -1 if it has none.

    Beside two classes, "unknown" or a dash is no label. But "none" is an answer, and so is "-" beside "+".
    """
    names, y = distinct_values(series)
    no_label = GAPS - {"none", "-" if "+" in names else ""}
    real_classes = [name for name in names if folded(name) not in no_label]
    if len(real_classes) == 2 and len(names) > 2:
        return distinct_values(series, no_label)
    return names, y


def negative_first(classes: list[str]) -> list[str]:
    """Swap two classes if only the second is negative, such as "healthy", since metrics take the second as positive."""
    negative = [folded(name) in _NEGATIVE or folded(name).startswith(("no ", "not ", "non-")) for name in classes]
    return classes[::-1] if negative == [False, True] else classes


def positive_last(classes: Sequence[str], positive: str | None) -> list[str]:
    """Order two classes so that the second is `positive`, or else the one that names a harm, such as "died"."""
    keys = [folded(name) for name in classes]
    if positive is None:
        is_swapped = [key in _ADVERSE for key in keys] == [True, False]
    elif len(classes) != 2:
        raise no_positive_class_error()
    elif folded(positive) not in keys:
        raise InputError(
            f'--positive "{printable(positive)}" is no class of the label. Give it "{classes[0]}" or "{classes[1]}".'
        )
    else:
        is_swapped = folded(positive) == keys[0]
    return list(reversed(classes) if is_swapped else classes)


def with_positive_last(labels: Labels, positive: str | None) -> Labels:
    """Return the labels with their classes in the order of `positive_last`."""
    classes = tuple(positive_last(labels.classes, positive))
    if classes == labels.classes:
        return labels
    return replace(labels, classes=classes, y=np.where(labels.known, 1 - labels.y, labels.y))


def no_positive_class_error() -> InputError:
    return InputError("--positive is for a label of two classes, without --time, and this is not one. Leave it out.")


def distinct_values(series: pd.Series, missing: Collection[str] = MISSING) -> tuple[list[str], Array]:
    """Return a column's distinct values in natural order, and each row's index among them, or -1 if it is `missing`.

    Spellings that differ only in case, spacing or a final full stop are one value, named by the commonest of them.
    """
    codes, values = pd.factorize(series)
    words = [_spelling(value) for value in values]
    counts = np.bincount(codes[codes >= 0], minlength=len(words))
    spellings: dict[str, str] = {}
    for _, word in sorted(zip(-counts, words, strict=True)):
        spellings.setdefault(folded(word), word)
    strays = with_stray_full_stop(spellings.keys() - set(missing))
    unnamed = {*missing, *strays}
    names = in_natural_order(word for key, word in spellings.items() if key not in unnamed)
    indices = {folded(name): index for index, name in enumerate(names)}
    indices |= {key: indices[key[:-1]] for key in strays}
    # The last entry serves the code -1, which pandas gives to missing values.
    index_of_code = np.array([*(indices.get(folded(word), -1) for word in words), -1], np.int64)
    return names, index_of_code[codes]


def _spelling(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return without_zero_decimals(tidy(as_text(value)))


def label_numbers(series: pd.Series, where: str) -> pd.Series:
    """Return a column as the numbers that regression needs. `where` names it in a message."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        with suppress(ValueError):
            series = series.astype(np.float64)
    if series.dtype != np.float64:
        raise InputError(f"{where} holds no numbers, which regression needs. Ask for classification.")
    return series


def _chosen_task(series: pd.Series, column: str, where: str) -> TaskChoice:
    """Choose whether a column holds amounts or classes. One fraction beside two codes is refused as a typo."""
    if series.dtype != np.float64:
        return TaskChoice(False)
    values = series.dropna().unique()
    fractions = values[values % 1 != 0]
    if len(values) == 3 and series.count() > MOST_CODES:
        for value in fractions:
            if (series == value).sum() == 1:
                raise InputError(f"{where} holds two classes, and in one row {value:g}. Correct it or remove the row.")
    return choose_task(series.dropna().to_numpy(), f'Column "{column}"')
