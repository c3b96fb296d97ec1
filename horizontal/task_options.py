"""The options of a run that depend on its task: the score that selects a round, and those that need classes."""

from ..datasets.dataset import Dataset
from ..shared.errors import InputError
from ..shared.tasks.task import Task
from .spec import Spec
from .strategies.base import Strategy


def with_selection(spec: Spec, data: Dataset) -> Spec:
    """Return the spec with the loss as `select_by` for a table, and for any task without classes.

    With a rare outcome, accuracy is highest for a model that has learnt nothing. A folder that was begun before tables
    were selected by their loss goes on as it began.
    """
    is_new_table = data.table and not data.earlier_record
    return selecting_by_loss(spec) if is_new_table or not data.task.classes else spec


def selecting_by_loss(spec: Spec) -> Spec:
    """Return the spec with the loss as `select_by`, unless the user has chosen."""
    return spec.model_copy(update={"select_by": spec.select_by or "loss"})


def check_task(spec: Spec, task: Task, strategy: Strategy) -> None:
    """Refuse options that mean nothing for this task."""
    if task.compares_rows and spec.batch_size == 1:
        raise InputError(f"The loss for {task.kind} compares the rows of a batch. Raise --batch-size.")
    if task.classes:
        return
    reason = f"needs one class for each row, and the task is {task.kind}."
    if strategy.needs_classes:
        raise InputError(f"{spec.strategy_name} {reason} Choose another --strategy.")
    if spec.remedy:
        raise InputError(f"--remedy {spec.remedy} {reason} Leave it out.")
    if spec.select_by == "accuracy":
        raise InputError(f"--select-by accuracy {reason} Leave it out.")
