"""A site's comparison of the shared model with one trained on its rows alone. Nothing of it leaves the site."""

from dataclasses import asdict, dataclass

import numpy as np

from ...shared.arrays import Array
from ...shared.stats.influence import influenced_score
from ...shared.stats.patient_intervals import FEWEST_EVENTS, difference_interval, score_interval
from ...shared.storage.run_folder import Json
from ...shared.tasks.multilabel import Multilabel
from ...shared.tasks.survival import EVENT, Survival
from ...shared.tasks.task import Task

ALONE = "alone"  # The run folder of the site's own model, within the site's folder.
_FEWEST_ROWS = 2 * FEWEST_EVENTS


@dataclass(frozen=True)
class ModelOnTestRows:
    """One model's predictions for a site's test rows, and its task's `curves` of them."""

    predictions: Array
    curves: Json


def compare(
    task: Task, labels: Array, shared: ModelOnTestRows, alone: ModelOnTestRows | None, patients: Array | None = None
) -> Json:
    """Return the `comparison` of a site's summary.

    Args:
        task: What both models predict.
        labels: The labels of the site's test rows.
        shared: The federation's model.
        alone: The site's own, or None if it could not be trained.
        patients: A number for each row that the rows of one patient share, if any has several.
    """
    metric = task.headline_metric
    federated = influenced_score(metric, labels, shared.predictions)
    local = influenced_score(metric, labels, alone.predictions) if alone else None
    gain = difference_interval([federated], [local], patients=patients) if federated and local else None
    events, informative = _events(task, labels)
    if not federated or informative < FEWEST_EVENTS or len(labels) < _FEWEST_ROWS:
        verdict = "too few events"
    elif not gain:
        verdict = "not compared"
    elif gain.low > 0 or gain.high < 0:
        verdict = "better" if gain.mean > 0 else "worse"
    else:
        verdict = "no clear difference"
    return {
        "metric": metric,
        "verdict": verdict,
        "test_rows": len(labels),
        "events": events,
        "federated": asdict(score_interval([federated], patients=patients)) if federated else None,
        "local": asdict(score_interval([local], patients=patients)) if local else None,
        "gain": asdict(gain) if gain else None,
        "curves": {"federated": shared.curves, "local": alone.curves if alone else {}},
    }


def _events(task: Task, labels: Array) -> tuple[int | None, int]:
    """Return the number of events, if the task has one kind, and the count on which a score's noise depends."""
    if isinstance(task, Survival):
        events = int(labels[:, EVENT].sum())
        return events, events
    if not task.classes and not isinstance(task, Multilabel):
        return None, len(labels)
    positives = np.bincount(labels, minlength=len(task.classes)) if task.classes else labels.sum(axis=0)
    rarer = np.minimum(positives, len(labels) - positives)
    typical = int(np.median(rarer[rarer > 0])) if rarer.any() else 0
    return int(positives[1]) if len(task.classes) == 2 else None, typical
