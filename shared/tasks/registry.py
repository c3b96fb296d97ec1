"""The tasks that `--task` names, and the form in which a run's records keep one."""

from dataclasses import fields
from typing import Any

from .classification import Classification
from .multilabel import Multilabel
from .regression import Regression
from .survival import Survival
from .task import Task

TASKS: dict[str, type[Any]] = {task.kind: task for task in (Classification, Multilabel, Regression, Survival)}


def task_record(task: Task) -> dict[str, Any]:
    """Return a task as JSON: its kind, and the arguments that it was made with."""
    arguments = {field.name: getattr(task, field.name) for field in fields(TASKS[task.kind]) if field.init}
    return {"kind": task.kind} | {name: list(v) if isinstance(v, tuple) else v for name, v in arguments.items()}


def task_from_record(record: dict[str, Any]) -> Task:
    """Undo `task_record`."""
    arguments = {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
    del arguments["kind"]
    task: Task = TASKS[record["kind"]](**arguments)
    return task


def recorded_task(data: dict[str, Any]) -> Task:
    """Return the task of a run, given the `data` entry of its records. Those of the first release have only classes."""
    return task_from_record(data["task"]) if "task" in data else Classification(tuple(data["classes"]))
