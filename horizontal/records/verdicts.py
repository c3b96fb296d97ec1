"""Whether one model serves some patients better than another, or they are too few to tell."""

from dataclasses import dataclass

import numpy as np

from ...shared.arrays import Array
from ...shared.stats.patient_intervals import FEWEST_EVENTS, ScoreInterval
from ...shared.tasks.multilabel import Multilabel
from ...shared.tasks.survival import EVENT, Survival
from ...shared.tasks.task import Task

BETTER = "better"
WORSE = "worse"
UNCLEAR = "no clear difference"
TOO_FEW = "too few events"
FEWEST_PATIENTS = 2 * FEWEST_EVENTS
# The key, in a real site's `comparison`, of the model that it trained on its rows alone.
TRAINED_ALONE = "local"


@dataclass(frozen=True)
class EventCount:
    """How much some rows can tell.

    Attributes:
        events: The rows with the event, if the task has one kind of event.
        is_enough: Whether enough patients have the outcome, and enough lack it, to rest a verdict on.
    """

    events: int | None
    is_enough: bool


def count_events(task: Task, labels: Array, patients: Array | None = None) -> EventCount:
    """Count the events in some rows. `patients` has a number for each row, which the rows of one patient share."""
    patient_of_row = np.arange(len(labels)) if patients is None else patients

    def n_patients(is_counted: Array) -> int:
        return len(np.unique(patient_of_row[is_counted]))

    has_patients = n_patients(np.ones(len(labels), bool)) >= FEWEST_PATIENTS
    if isinstance(task, Survival):
        has_event = labels[:, EVENT] > 0
        return EventCount(int(has_event.sum()), has_patients and n_patients(has_event) >= FEWEST_EVENTS)
    if not task.classes and not isinstance(task, Multilabel):
        return EventCount(None, has_patients)
    outcomes = [labels == number for number in range(len(task.classes))] if task.classes else list(labels.T > 0)
    rarer = [min(n_patients(is_positive), n_patients(~is_positive)) for is_positive in outcomes]
    typical = np.median([count for count in rarer if count] or [0])
    events = int(outcomes[1].sum()) if len(task.classes) == 2 else None
    return EventCount(events, has_patients and bool(typical >= FEWEST_EVENTS))


def verdict_on(difference: ScoreInterval | None, count: EventCount) -> str:
    """Judge a paired difference of scores. It is None if the rows leave the scores undefined."""
    if difference is None or not count.is_enough:
        return TOO_FEW
    if difference.low > 0:
        return BETTER
    return WORSE if difference.high < 0 else UNCLEAR
