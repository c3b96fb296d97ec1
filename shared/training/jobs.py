"""What goes into the training loop, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Rows, Weights
from ..tasks.metrics import MetricSums
from .optimizer import OptimizerConfig
from .stopping import StoppingRule


@dataclass(frozen=True)
class Samples:
    """Rows as they are stored, so that images stay bytes. A model sees `(x - offset) / scale`."""

    x: Array
    y: Array
    n_classes: int
    offset: Array
    scale: Array

    def inputs(self, rows: Rows) -> Tensor:
        return torch.from_numpy((self.x[rows] - self.offset) / self.scale)


@dataclass(frozen=True)
class TrainConfig:
    descent: OptimizerConfig
    batch_size: int
    epochs: int
    keep_optimizer: bool = False
    most_steps: int | None = None
    stopping: StoppingRule = field(
        default_factory=StoppingRule
    )  # Checked after each epoch, and the best one is returned.


@dataclass(frozen=True)
class Job:
    """Train from `weights` on `rows`, or only score them if there is no recipe.

    In training, every gradient gains `correction`, and the logits gain `offsets`.
    """

    weights: Weights
    rows: Rows
    recipe: TrainConfig | None = None
    seed: int = 0
    optimizer_state: Weights = field(default_factory=dict)
    validation: Rows = field(default_factory=lambda: np.empty(0, np.int64))
    correction: Weights = field(default_factory=dict)
    offsets: Array | None = None

    @property
    def cost(self) -> int:
        """About the most rows that it can go through."""
        recipe = self.recipe
        rows = len(self.rows) * (recipe.epochs if recipe else 1)
        return min(rows, recipe.most_steps * recipe.batch_size if recipe and recipe.most_steps else rows) + 1


@dataclass(frozen=True)
class JobResult:
    """After training, the tally is of the returned epoch's batches, each as it was trained on.

    Its loss is NaN if a weight is not finite, which is how a server learns that of weights it never sees.
    `steps` led to the weights, while `samples` counts all rows trained on, also in epochs that were thrown away.
    """

    tally: MetricSums
    weights: Weights = field(default_factory=dict)
    optimizer_state: Weights = field(default_factory=dict)
    steps: int = 0
    samples: int = 0


@dataclass(frozen=True)
class JobFailure:
    reason: str


Execute = Callable[[Sequence[Job]], list[JobResult | JobFailure]]
