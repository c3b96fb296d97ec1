"""Reading the columns of a table that say what to predict, for whichever task they are for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import Json
from ..checks.categories import look_alike
from ..dataset import RawData
from ..spec import DataSpec
from ..tables.features.label_leaks import leak_scores
from ..tables.labels import (
    Labels,
    distinct_values,
    label_classes,
    label_numbers,
    no_positive_class_error,
    read_labels,
    with_positive_last,
)
from ..tables.reader import Table
from ..tables.words import GAPS, column_key, folded, split_names
from ..task_labels import TaskLabels

_YES_OR_NO = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "positive", "pos", "present"), 1.0),
    **dict.fromkeys(("0", "false", "f", "no", "n", "negative", "neg", "absent"), 0.0),
}
_EVENT_OR_NONE = {
    **_YES_OR_NO,
    **dict.fromkeys(("event", "dead", "died", "death", "deceased"), 1.0),
    **dict.fromkeys(("censored", "alive", "living"), 0.0),
}
_MOST_LABELS_CHECKED_FOR_LEAKS = 20


@dataclass(frozen=True)
class LabelColumns:
    """The columns of a table that hold its labels, as the table spells them. Only multilabel has several `labels`.

    `positive` is the class that the user chose as the event, if any.
    """

    labels: list[str]
    time: str | None
    positive: str | None

    @classmethod
    def of(cls, table: Table, spec: DataSpec) -> "LabelColumns":
        """Find the columns that --label and --time name."""
        names = split_names([spec.label or ""], table.frame.columns)
        labels = [table.column(name, "--label") for name in names]
        time = table.column(spec.time, "--time") if spec.time else None
        found = cls(labels, time, spec.positive)
        if len(set(found.all)) < len(found.all):
            raise InputError("--label and --time name a column twice. Name each once.")
        if len(labels) > 1 and (time or spec.task not in ("auto", "multilabel")):
            raise InputError(f"--label names {len(labels)} columns, which only --task multilabel takes. Name one.")
        if spec.task == "multilabel" and len(labels) == 1:
            raise InputError("--task multilabel needs a yes-or-no column for each label. Name them as --label COL,COL.")
        if spec.task == "survival" and not time:
            raise InputError("--task survival needs --time COLUMN for the follow-up time. --label is then the event.")
        if spec.positive is not None and (time or len(labels) > 1):
            raise no_positive_class_error()
        return found

    @property
    def all(self) -> list[str]:
        """Every one of the columns. None of them may be an input."""
        return [*self.labels, self.time] if self.time else self.labels

    @property
    def about(self) -> Json:
        """What a run's records say about the columns."""
        about = {"label": ",".join(self.labels), "time": self.time, "positive": self.positive}
        return {key: value for key, value in about.items() if value is not None}

    def require_apart_from(self, keys: set[str], flag: str) -> None:
        """Refuse a column that is also among `keys`, the `column_key` of those that `flag` names."""
        for column in self.all:
            if column_key(column) in keys:
                own_flag = "--time" if column == self.time else "--label"
                raise InputError(f'"{column}" is given to {own_flag} and to {flag}. Each needs a column of its own.')

    def read(self, table: Table, spec: DataSpec, *, one_site: bool = False) -> TaskLabels:
        """Read the labels. The table of `one_site` may have a single class, and lists its classes in natural order."""
        label = self.labels[0]
        where = f'column "{label}" of {table.name}'
        if self.time:
            events = _zeros_and_ones(table, label, _EVENT_OR_NONE, "Write 1 for an event, and 0 for a censored row.")
            labels = TaskLabels.of_survival(_times(table, self.time), events, f'the times in "{self.time}"', where)
            if not one_site and not (labels.y == 1).any():
                raise InputError(f"There is no event in {where}, so there is nothing to learn. Write 1 for an event.")
            return labels
        if len(self.labels) > 1:
            cure = "Each of several labels takes a 0 or a 1."
            columns = [_zeros_and_ones(table, name, _YES_OR_NO, cure) for name in self.labels]
            return TaskLabels.of_multilabel(np.column_stack(columns), tuple(self.labels))
        return _read_one_column(table, label, spec, one_site=one_site)


def with_labels(labels: TaskLabels, rows: Rows, given_split: Array) -> RawData:
    """Return some rows' labels as a data set that has no inputs yet."""
    numeric = labels.numeric.take(rows) if labels.numeric else None
    no_inputs = np.empty((len(rows), 0))
    return RawData(no_inputs, labels.y[rows], labels.classes, given_split, numeric=numeric, task_note=labels.note)


def about_leaks(frame: pd.DataFrame, raw: RawData, train: Rows, frame_rows: Rows) -> Json:
    """Return the record of the columns that give a label away: their scores, and any `leak_metric`.

    They are looked for in the rows `train` of `raw`, which are `frame_rows` of the frame.
    """
    if not raw.numeric:
        return {"giveaways": leak_scores(frame, raw.y[train], frame_rows)}
    leaks: dict[str, float] = {}
    metrics = set()
    # Each column of the labels is checked by itself, so a copy of a follow-up time is found as one of the event is.
    for label in raw.numeric.values[train].reshape(len(train), -1).T[:_MOST_LABELS_CHECKED_FOR_LEAKS]:
        is_amount = not np.isin(label, (0, 1)).all()
        found = leak_scores(frame, label, frame_rows, regression=is_amount)
        leaks |= found
        if found:
            metrics.add("R²" if is_amount else "AUC")
    return {"giveaways": leaks} | ({"leak_metric": " or ".join(sorted(metrics))} if metrics else {})


def _read_one_column(table: Table, label: str, spec: DataSpec, *, one_site: bool) -> TaskLabels:
    """Read classes or amounts."""
    series = table.frame[label]
    if one_site and spec.task == "regression":
        amounts = label_numbers(series, f'Column "{label}" of {table.name}')
        return TaskLabels.of_regression(amounts.to_numpy(np.float64))
    classes, y = label_classes(series) if one_site else ([], np.empty(0, np.int64))
    if len(classes) == 1:
        return TaskLabels(y, tuple(classes))
    assert spec.task in ("auto", "classification", "regression")
    labels = read_labels(table, label, spec.task)
    if not one_site:  # A real site may lack a class, so its server orders them.
        labels = with_positive_last(labels, spec.positive)
    if not labels.classes:
        return TaskLabels.of_regression(labels.y, labels.note)
    if 2 * len(labels.classes) > labels.known.sum():  # They may be names, which a site must not send as its classes.
        raise InputError(
            f'Column "{label}" of {table.name} has {len(labels.classes)} different values in {labels.known.sum()} '
            "rows, too many for classes. Give --label another column, or add rows."
        )
    _refuse_misspelt_class(labels, table.name)
    if one_site:
        return TaskLabels(y, tuple(classes), note=labels.note)
    return TaskLabels(labels.y, labels.classes, note=labels.note)


def _refuse_misspelt_class(labels: Labels, name: str) -> None:
    """Refuse a class of one row whose name is a slip for a common one's. Any other such class takes part."""
    rows = dict(zip(labels.classes, np.bincount(labels.y[labels.known]), strict=True))
    common = [word for word, count in rows.items() if count > 1]
    for single in (word for word, count in rows.items() if count == 1):
        for word in common:
            has_swapped_letters = single.isalpha() and sorted(folded(single)) == sorted(folded(word))
            if has_swapped_letters or look_alike(folded(single), folded(word)):
                raise InputError(
                    f'In {name}, only one row has the label "{single}", which looks like "{word}". Correct it, or '
                    "give that class another name."
                )


def _zeros_and_ones(table: Table, column: str, meanings: dict[str, float], cure: str) -> Array:
    """Return a column as 0, 1 and NaN. Only known words count, since a guess could read it the wrong way round."""
    words, codes = distinct_values(table.frame[column], GAPS - {"none"})
    for word in words:
        if folded(word) not in meanings:
            raise InputError(f'Column "{column}" of {table.name} holds "{word}". {cure}')
    return np.array([*(meanings[folded(word)] for word in words), np.nan])[codes]


def _times(table: Table, column: str) -> Array:
    series = table.frame[column]
    if series.dtype != np.float64:
        raise InputError(
            f'Column "{column}" of {table.name} holds no numbers. Give --time the length of each follow-up, such as '
            "its days."
        )
    return series.to_numpy(np.float64)
