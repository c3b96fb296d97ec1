"""What the server accepts from a site: only a reply that could have come from the rows that the site said it holds."""

import math
from dataclasses import dataclass

import numpy as np

from ...datasets.dataset import SPLITS
from ...shared.arrays import Array, Weights, flatten, nbytes
from ...shared.tasks.metrics import CONFIDENCE_BINS, MetricSums
from ...shared.tasks.task import Task
from ...shared.training import modules
from ..experiment import Experiment
from ..federation import Evaluate, Reply, Request, Train
from ..participants import SELECTED
from ..strategies.base import Strategy
from ..strategies.flower_client import SITE_STRATEGIES
from .state_store import StateParts, is_state_id

_BYTES_PER_CELL = 16
_SPARE_BYTES = 2**20
# A user's strategy may send anything beside the weights, such as a vector for each class.
_SPARE_BYTES_FOR_OWN_STRATEGY = 2**26


def max_reply_bytes(experiment: Experiment) -> int:
    """Return the size that no honest reply exceeds."""
    sums_bytes = max_sums_bytes(experiment.task)
    if type(experiment.strategy.client_half) in (Strategy, *SITE_STRATEGIES.values()):
        return 2 * nbytes(experiment.initial_weights) + sums_bytes + _SPARE_BYTES
    model_bytes = modules.weight_bytes(experiment.model)
    return 8 * model_bytes + sums_bytes + _SPARE_BYTES_FOR_OWN_STRATEGY


def max_sums_bytes(task: Task) -> int:
    """Return the size that the task's metric sums never exceed."""
    histograms = task.no_sums().histograms.values()
    return _BYTES_PER_CELL * (task.n_counted_classes**2 + sum(math.prod(histogram.shape) for histogram in histograms))


def check_scores(task: Task, sums: MetricSums, counts: Array, split: str, *, any_loss: bool = False) -> None:
    """Raise unless these can be the metric sums of one split of a site, which has `counts` by split and class.

    `any_loss` is for a model that cannot diverge, and whose loss one far outlier can therefore rightly make huge.
    """
    _check_statistics(sums, task.no_sums())
    _check_sums(sums, task.counted_classes(counts)[SPLITS.index(split)], covers_all_rows=True, any_loss=any_loss)


@dataclass(frozen=True)
class ReplyCheck:
    """Raises ValueError for a reply that cannot be right. `counts` has the rows by site, split and class."""

    experiment: Experiment
    counts: Array

    def __call__(self, request: Request, reply: Reply, state: StateParts) -> None:
        task = self.experiment.task
        if isinstance(request, Evaluate):
            check_scores(task, reply.sums, self.counts[request.client], request.split)
            return
        class_counts = task.counted_classes(self.counts[request.client])[SPLITS.index("train")]
        _check_statistics(reply.sums, task.no_sums(of_training=True))
        _check_sums(reply.sums, class_counts, covers_all_rows=False)
        self._check_update(request, reply)
        self._check_amounts(reply, int(class_counts.sum()))
        for name, part in state.items():
            if name not in (*SELECTED, *SELECTED.values()) or not is_state_id(part):
                raise ValueError("it has no id for its state")

    def _check_update(self, request: Train, reply: Reply) -> None:
        update = self.experiment.pipeline.decode(reply.update, request.weights)
        require_like(update["weights"], request.weights)
        if update["weights"].keys() != request.weights.keys():
            raise ValueError("it has weights that the model lacks")
        for array in flatten(update.get("extras", {})).values():
            if not np.isfinite(array).all():
                raise ValueError("what it sent beside its weights is not finite")

    def _check_amounts(self, reply: Reply, n_rows: int) -> None:
        """Check how much the site says that it trained, and how much its update should count."""
        strategy = self.experiment.strategy.client_half
        # A strategy with a training of its own may go through the rows any number of times.
        max_samples = 2**53 if strategy.overrides("train") else self.experiment.train_config.max_samples(n_rows)
        if reply.n_rows != n_rows or not 0 < reply.steps <= reply.samples <= max_samples:
            raise ValueError("its rows or steps are out of range")
        may_set_its_weight = strategy.overrides("before_training", "train", "after_training")
        if not 0 < reply.update_weight < np.inf or (not may_set_its_weight and reply.update_weight != n_rows):
            raise ValueError("its weight in the mean is out of range")


def _check_statistics(sums: MetricSums, expected: MetricSums) -> None:
    """Raise unless the sums have the totals and the histograms of those `expected`, with values that can be right."""
    if sums.totals.keys() != expected.totals.keys() or sums.histograms.keys() != expected.histograms.keys():
        raise ValueError("it has other statistics than the task's")
    for name, histogram in sums.histograms.items():
        per_cell = np.zeros(len(histogram.cells), np.int64)
        require_like({"cells": histogram.cells, "counts": histogram.counts}, {"cells": per_cell, "counts": per_cell})
        shape = expected.histograms[name].shape
        cells_fit = (histogram.cells >= 0) & (histogram.cells < math.prod(shape))
        counts_fit = (histogram.counts >= 0) & (histogram.counts <= sums.rows)
        if histogram.shape != shape or not cells_fit.all() or not counts_fit.all():
            raise ValueError("its histogram is out of range")


def _check_sums(sums: MetricSums, class_counts: Array, *, covers_all_rows: bool, any_loss: bool = False) -> None:
    """Raise unless these can be the metric sums of a site's rows, or of some of them."""
    per_cell = np.zeros(len(sums.cells), np.int64)
    require_like(
        {"cells": sums.cells, "counts": sums.counts, "confidence": sums.confidence},
        {"cells": per_cell, "counts": per_cell, "confidence": np.zeros((2, 2, CONFIDENCE_BINS))},
    )
    cells_fit = (sums.cells >= 0) & (sums.cells < len(class_counts) ** 2)
    counts_fit = (sums.counts >= 0) & (sums.counts <= class_counts.max())
    if not cells_fit.all() or not counts_fit.all() or sums.confidence.min() < 0:
        raise ValueError("its counts are out of range")
    rows_fit = sums.actual == class_counts if covers_all_rows else sums.actual <= class_counts
    if not sums.rows or not rows_fit.all():
        raise ValueError("it scored other rows than the site has")
    has_diverged = sums.diverged and not any_loss
    if has_diverged or sums.totals["loss"] < 0 or not np.isfinite(list(sums.scores().values())).all():
        raise ValueError("its loss is out of range")


def require_like(arrays: Weights, examples: Weights) -> None:
    """Raise unless each example has an array of its name, shape and type, which is finite if the example is."""
    for name, example in examples.items():
        array = arrays[name]
        if array.shape != example.shape or array.dtype != example.dtype:
            raise ValueError(f"{name} is {array.dtype} of {array.shape}, not {example.dtype} of {example.shape}")
        if not np.isfinite(array).all() and np.isfinite(example).all():
            raise ValueError(f"{name} is not finite")
