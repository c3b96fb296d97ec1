"""How the model for tables trains unless the user says otherwise. docs/table-default.md gives the measurements.

The aim is to end at the penalized maximum of the pooled likelihood within 30 rounds, however the rows are divided.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...shared.arrays import Array, Weights
from ...shared.tasks.task import Task

# The options that `training_defaults` can fill in.
TRAINING_OPTIONS = ("weight_decay", "local_steps", "local_epochs", "batch_size", "lr", "lr_schedule", "adam_eps")
ROUNDS_TO_CONVERGE = 30
_BATCH_SIZE = 256
_LARGEST_BATCH = 2048
_EVENTS_PER_BATCH = 5
_STEPS_PER_ROOT_OF_ROWS = 0.25
_FEWEST_STEPS = 4
_PENALTY = 5.0  # Divided by the rows, it is the weight decay. That is a normal prior, which matters less as rows grow.
_LEAST_PENALTY = 1.0
# As the steps shrink, so does each client's drift towards its own optimum, and the noise of the last batches.
_SCHEDULE = "exp:0.93"
_LEARNING_RATES = {"adam": 0.2, "sgd": 0.1}
# The squared error curves more sharply than the other losses.
_REGRESSION_LEARNING_RATES = {"adam": 0.1, "sgd": 0.03}
# With an epsilon of the gradients' own size, Adam steps in proportion to a small gradient and caps a large one. With
# the usual tiny one each client would move equally far, and their mean would miss the pooled optimum.
_ADAM_EPS = 0.3


def training_defaults(task: Task, counts: Array, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults for learning from `counts` rows of each class, beside the options that are `given`."""
    n_rows = counts.sum()
    n_labels = task.n_outputs if task.kind == "multilabel" else 1  # That loss is a mean over the labels.
    # With more classes each has fewer rows, and its weights need more room.
    penalty = max(_PENALTY * 2 / max(len(task.classes), 2), _LEAST_PENALTY)
    # The share of the second commonest class. A task without classes counts as balanced.
    outcome_share = float(np.sort(_class_shares(counts))[-2]) if len(task.classes) > 1 else 0.5

    defaults: dict[str, Any] = {"weight_decay": _rounded(penalty / n_rows / n_labels)}
    if given.get("local_epochs") is None:
        # Equal steps at all clients keep a large one from counting twice. More rows support a more exact fit.
        defaults["local_steps"] = max(round(_STEPS_PER_ROOT_OF_ROWS * math.sqrt(n_rows)), _FEWEST_STEPS)
        defaults["local_epochs"] = None
        defaults["batch_size"] = min(max(round(_EVENTS_PER_BATCH / outcome_share), _BATCH_SIZE), _LARGEST_BATCH)
    if "lr" not in given:  # A user's own rate means what it does for any model.
        optimizer = given.get("optimizer", "adam")
        rates = _REGRESSION_LEARNING_RATES if task.kind == "regression" else _LEARNING_RATES
        defaults |= {"lr": rates[optimizer], "lr_schedule": _SCHEDULE}
        if optimizer == "adam":
            gradient_scale = 2 * math.sqrt(outcome_share * (1 - outcome_share)) / n_labels
            defaults["adam_eps"] = _rounded(_ADAM_EPS * gradient_scale)
    return defaults


def starting_weights(task: Task, counts: Array) -> Weights:
    """Return those of the untrained model's tensors that follow from the training rows of each class."""
    return {"base_rates": np.log(_class_shares(counts)).astype(np.float32)} if task.classes else {}


def _class_shares(counts: Array) -> Array:
    """Return each class's share of the rows. Half a row is added, so that none is impossible."""
    rows = counts + 0.5
    return np.asarray(rows / rows.sum())


def _rounded(value: float) -> float:
    """Keep two digits, since the value is shown, and is part of the run's identity."""
    return float(f"{value:.2g}")
