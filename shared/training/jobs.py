"""What goes into the training loop, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor, nn

from ..arrays import Array, Rows, Weights
from ..tasks.metrics import MetricSums
from .optimizer import Optimizer, OptimizerConfig
from .stopping import StoppingRule

# SCAFFOLD and FedNova divide an update by the rate, and a smaller step would be lost in the rounding of the weights.
_LEAST_LR_FACTOR = 1e-3


@dataclass(frozen=True)
class TrainConfig:
    """How to train. Training ends after `epochs` or after `max_steps`, whichever of those given comes first.

    The `stopping` rule is checked on the validation rows after each epoch, and then the best epoch is returned.
    `lr_decay` takes effect through `in_round`.
    """

    optimizer: OptimizerConfig
    batch_size: int
    epochs: int | None
    keep_optimizer: bool = False
    max_steps: int | None = None
    stopping: StoppingRule = field(default_factory=StoppingRule)
    lr_decay: float = 1.0

    def in_round(self, round_: int) -> "TrainConfig":
        """Return the settings of one round, counted from 1. The learning rate never decays to exactly zero."""
        factor = max(self.lr_decay ** max(round_ - 1, 0), _LEAST_LR_FACTOR)
        return replace(self, optimizer=replace(self.optimizer, lr=self.optimizer.lr * factor))

    def max_samples(self, rows: int) -> int:
        """Return the most rows that training on a set of this size goes through."""
        limits = [self.epochs * rows] if self.epochs else []
        if self.max_steps:
            limits.append(self.max_steps * min(self.batch_size + 1, rows))  # A last batch may take in a single row.
        return min(limits)


@dataclass(frozen=True)
class CustomStep:
    """A training step that replaces the built-in one.

    Attributes:
        model: The module that is trained, in place.
        step: Takes the optimizer, a batch's inputs and its targets. It updates the model, and returns the logits.
    """

    model: nn.Module
    step: Callable[[Optimizer, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Job:
    """A request to train from `weights` on `rows`, or only to score those rows if there is no `config`.

    Attributes:
        seed: Fixes the order of the rows and whatever the model draws.
        optimizer_state: What an earlier job's optimizer left, to go on from.
        validation: The rows for early stopping.
        correction: Added to the gradients in every step, by parameter name.
        offsets: Added to the logits before the loss is taken.
        anchor: The weights that the optimizer's proximal term pulls towards, where they are not the starting ones.
        frozen: The names of parameters that are not trained.
        custom: A step to take in place of the built-in one.
    """

    weights: Weights
    rows: Rows
    config: TrainConfig | None = None
    seed: int = 0
    optimizer_state: Weights = field(default_factory=dict)
    validation: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    correction: Weights = field(default_factory=dict)
    offsets: Array | None = None
    anchor: Weights = field(default_factory=dict)
    frozen: frozenset[str] = frozenset()
    custom: CustomStep | None = None

    @property
    def cost(self) -> int:
        """About the most rows that it can go through."""
        return 1 + (self.config.max_samples(len(self.rows)) if self.config else len(self.rows))


@dataclass(frozen=True)
class JobResult:
    """What a job gave.

    Attributes:
        sums: The metric sums of the rows scored, or of the returned epoch's batches, each as it was trained on. The
            loss is NaN if a weight is not finite, which is how a server learns that of weights that it never sees.
        steps: The steps that led to `weights`.
        samples: All rows trained on, also in epochs that early stopping threw away.
    """

    sums: MetricSums
    weights: Weights = field(default_factory=dict)
    optimizer_state: Weights = field(default_factory=dict)
    steps: int = 0
    samples: int = 0


@dataclass(frozen=True)
class JobFailure:
    """A job that raised an error, which `reason` describes."""

    reason: str


# Runs jobs, and returns their results in the same order.
Execute = Callable[[Sequence[Job]], list[JobResult | JobFailure]]
