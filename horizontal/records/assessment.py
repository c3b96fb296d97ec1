"""What a run's summary says of one model on the test rows."""

from statistics import fmean

from ...shared.arrays import Array
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import MetricSums
from ...shared.tasks.task import Task


def assessment(task: Task, validation: MetricSums, test: MetricSums) -> Json:
    """Return the summary's `test`, and its `curves`, `confusion` and `confidence` where the task has them.

    The validation sums choose the thresholds and the risk groups, and are read only if the task has curves.
    """
    entries: Json = {"test": test.scores()}
    if task.classes:
        entries |= {"confusion": test.confusion.tolist(), "confidence": test.confidence_summary()}
    if task.has_curves and validation.rows:
        entries["curves"] = task.curves(validation, test)
        with_threshold = [label for label in entries["curves"].get("labels", {}).values() if "threshold" in label]
        for rate in ("sensitivity", "specificity") if with_threshold else ():
            entries["test"][rate] = fmean(label[rate] for label in with_threshold)
    return entries


def client_assessments(task: Task, counts: Array, test: list[MetricSums], sites: list[str]) -> list[Json]:
    """Return the summary's `clients`, from each one's training rows by class, its test sums, and any names of sites."""
    clients: list[Json] = []
    for number, (train_rows, sums) in enumerate(zip(counts.sum(axis=1).tolist(), test, strict=True)):
        client = {"client": number, "train_rows": train_rows, "test_rows": sums.rows, **sums.scores("test_")}
        if len(task.classes) == 2:
            client["test_positives"] = int(sums.actual[1])
        clients.append(client | ({"site": sites[number]} if number < len(sites) else {}))
    return clients
