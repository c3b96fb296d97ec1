"""The warnings of a run's summary about what its test rows could not score."""

import numpy as np

from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS
from ...shared.tasks.task import Task

_MOST_NAMED = 8


def unscored_warnings(task: Task, summary: Json) -> list[str]:
    """Name the classes or labels, and the simulated sites, that took part and have no test score."""
    sentences = []
    if task.classes and "confusion" in summary:
        test_rows = np.sum(summary["confusion"], axis=1)
        if absent := [f'"{name}"' for name, rows in zip(task.classes, test_rows, strict=True) if not rows]:
            which = f"Class {absent[0]}" if len(absent) == 1 else f"The classes {_listed(absent)}"
            sentences.append(
                f"{which} could not be scored, for want of a test row. A class needs about 10 rows for that."
            )
    elif unranked := [
        name for name, curve in summary.get("curves", {}).get("labels", {}).items() if "auc" not in curve
    ]:
        names = _listed([f'"{name}"' for name in unranked])
        sentences.append(f"These labels could not be scored, as all test rows have the same answer: {names}.")

    # Where no site has the score, the cause lies elsewhere. A real site reads this in its own report.
    key = f"test_{task.headline_metric}"
    if task.headline_metric in summary["test"] and "sites" not in summary["spec"]:
        for client in [client for client in summary["clients"] if "site" in client and key not in client][:_MOST_NAMED]:
            sentences.append(
                f"Site {client['site']} took part, but has no {METRICS[task.headline_metric].label} of its own: "
                f"{_why_unscored(task, client)}."
            )
    return sentences


def _why_unscored(task: Task, client: Json) -> str:
    if "test_positives" not in client or not client["test_rows"]:
        return "its test rows are too few or too alike"
    lacking = task.classes[0 if client["test_positives"] else 1]
    return f'class "{lacking}" could not be scored there, for want of a test row'


def _listed(names: list[str]) -> str:
    listed = ", ".join(names[:_MOST_NAMED])
    return f"{listed} and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else listed
