"""Labels as each task takes them, and the choice of a task for labels that are numbers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..shared.arrays import Array, Rows
from ..shared.errors import InputError
from ..shared.storage.run_folder import Json
from ..shared.tasks.multilabel import Multilabel
from ..shared.tasks.registry import recorded_task
from ..shared.tasks.regression import Regression
from ..shared.tasks.survival import Survival
from .dataset import MOST_CLASSES, ONE_STRATUM, NumericLabels

MOST_CODES = 20  # More distinct whole numbers than this are amounts, unless classes are asked for.
SURVIVAL_STRATA = ("censored", "event")
_FEWEST_DISTINCT_COUNTS = 7
_MOST_ROWS_IN_TAIL = 0.05


@dataclass(frozen=True)
class TaskLabels:
    """Labels that have been read. The fields are those of `RawData`, and `y` is -1 where a row has no label."""

    y: Rows
    classes: tuple[str, ...]
    numeric: NumericLabels | None = None
    note: str | None = None

    @classmethod
    def of_regression(cls, values: Array, note: str | None = None) -> Self:
        """Take a number for each row, or NaN."""
        return cls(np.where(np.isnan(values), -1, 0), ONE_STRATUM, NumericLabels(Regression(), values), note)

    @classmethod
    def of_multilabel(cls, values: Array, names: tuple[str, ...]) -> Self:
        """Take a 0, a 1 or NaN for each row and label. A row counts only if it has all its labels."""
        if len(names) > MOST_CLASSES:
            raise InputError(f"There are {len(names):,} labels, and the limit is {MOST_CLASSES:,}. Leave some out.")
        y = np.where(np.isnan(values).any(axis=1), -1, 0)
        return cls(y, ONE_STRATUM, NumericLabels(Multilabel(names), (values == 1).astype(np.uint8)))

    @classmethod
    def of_survival(cls, times: Array, events: Array, times_name: str, events_name: str) -> Self:
        """Take each row's follow-up time and event, or NaN. The names say in a message where they came from."""
        if (times < 0).any():
            raise InputError(f"There is {np.nanmin(times):g} among {times_name}. Count follow-up from 0.")
        is_known = ~np.isnan(times) & ~np.isnan(events)
        if len(others := np.setdiff1d(events[is_known], (0, 1))):
            raise InputError(f"There is {others[0]:g} among {events_name}. Write 1 for an event, and 0 for none.")
        y = np.where(is_known, events, -1).astype(np.int64)
        return cls(y, SURVIVAL_STRATA, NumericLabels(Survival(), np.column_stack([times, events])))


class TaskChoice(NamedTuple):
    """Whether a label is to be predicted as a number, and what to tell the user if it could be either."""

    is_regression: bool
    note: str | None = None


def choose_task(values: Array, subject: str) -> TaskChoice:
    """Choose between regression and classification for labels that are numbers, as `--task auto` does.

    Args:
        values: The labels that are known.
        subject: What a note calls them, such as 'Column "visits"'.
    """
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return TaskChoice(False)
    if (distinct % 1).any():
        return TaskChoice(True)
    if len(distinct) <= MOST_CODES and not looks_like_counts(values):
        return TaskChoice(False, classes_note(values, subject))
    return TaskChoice(
        True,
        f"{_whole_numbers(values, subject)}, and was taken for a count or an amount: the task is regression. "
        "If the numbers only name classes, pass --task classification.",
    )


def classes_note(values: Array, subject: str) -> str:
    """Say that whole numbers were taken for classes, and how to have them taken for numbers."""
    return (
        f"{_whole_numbers(values, subject)}, which were taken for unordered classes: the task is classification. "
        "If they are counts or grades, pass --task regression."
    )


def looks_like_counts(values: Array) -> bool:
    """Say whether whole numbers thin out as counts do: from a single peak, into a tail that holds few rows."""
    distinct, rows = np.unique(values, return_counts=True)
    if len(distinct) < _FEWEST_DISTINCT_COUNTS or distinct[0] < 0:
        return False
    in_tail = rows[-(len(rows) // 3) :].sum()
    # Away from the peak, a value may be commoner than the one before it only by what chance explains.
    away_from_peak = np.where(np.arange(len(rows) - 1) < rows.argmax(), -1, 1)
    has_one_peak = (away_from_peak * np.diff(rows) <= 3 * np.sqrt(rows[1:] + rows[:-1])).all()
    return bool(has_one_peak and in_tail <= _MOST_ROWS_IN_TAIL * len(values))


def task_findings(record: Json) -> list[str]:
    """Say, of the data in a stored exploration or partition, how its task was chosen and what stands in for classes."""
    findings = [record["task_note"]] if "task_note" in record else []
    task = recorded_task(record)
    if not task.classes:
        findings.append(f"The task is {task.kind}, so the classes here are only groups of rows with similar labels.")
    return findings


def _whole_numbers(values: Array, subject: str) -> str:
    return f"{subject} holds {len(np.unique(values)):,} different whole numbers"
