"""The tasks that vertical learning supports, and the form in which they are stored."""

from ..shared.storage.run_folder import Json
from ..shared.tasks.binary import BinaryClassification
from ..shared.tasks.multiclass import MulticlassClassification
from ..shared.tasks.regression import Regression
from ..shared.tasks.task import Task

_CLASSIFICATIONS = {task.kind: task for task in (BinaryClassification, MulticlassClassification)}


def make_task(kind: str, classes: tuple[str, ...] = ()) -> Task:
    """Return the task for a "binary", "multiclass" or "regression" label."""
    if kind == Regression.kind:
        return Regression()
    return _CLASSIFICATIONS[kind](classes)


def task_to_json(task: Task) -> Json:
    """Return the task as a saved model stores it, with the same keys for every kind."""
    scaling = task if isinstance(task, Regression) else Regression()
    return {"task": task.kind, "classes": task.classes, "offset": scaling.offset, "scale": scaling.scale}


def task_from_json(stored: Json) -> Task:
    """Return the task that `task_to_json` stored."""
    if stored["task"] == Regression.kind:
        return Regression(stored["offset"], stored["scale"])
    return make_task(stored["task"], tuple(stored["classes"]))
