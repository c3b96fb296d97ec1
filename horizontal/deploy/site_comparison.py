"""A site's comparison of the shared model with one trained on its rows alone. Nothing of it leaves the site."""

from dataclasses import asdict, dataclass

from ...shared.arrays import Array
from ...shared.stats.influence import influenced_score
from ...shared.stats.patient_intervals import difference_interval, score_interval
from ...shared.storage.run_folder import Json
from ...shared.tasks.task import Task
from ..records.verdicts import TRAINED_ALONE, count_events, verdict_on

ALONE = "alone"  # The run folder of the site's own model, within the site's folder.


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
    count = count_events(task, labels, patients)
    is_untrained = federated and count.is_enough and not local
    return {
        "metric": metric,
        "verdict": "not compared" if is_untrained else verdict_on(gain, count),
        "test_rows": len(labels),
        "events": count.events,
        "federated": asdict(score_interval([federated], patients=patients)) if federated else None,
        TRAINED_ALONE: asdict(score_interval([local], patients=patients)) if local else None,
        "gain": asdict(gain) if gain else None,
        "curves": {"federated": shared.curves, TRAINED_ALONE: alone.curves if alone else {}},
    }
