"""The head, which owns the labels, the fusion of the embeddings and the loss. Only gradients leave it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...shared.arrays import Array
from ...shared.tasks.task import Task
from ...shared.training.accel.stack import Copies
from ...shared.training.optimizer import OptimizerConfig
from .learner import Learner
from .networks import CHUNK_ROWS


@dataclass(frozen=True)
class PartyDropout:
    """Hides some parties from the head in training, so that it learns to predict when one is absent.

    Attributes:
        share: The share of rows in which parties are hidden. Every count from one to all but one is equally likely.
        parties: The number of parties.
        rngs: One random generator for each training.
    """

    share: float = 0.0
    parties: int = 1
    rngs: Sequence[np.random.Generator] = ()

    def draw(self, trainings: Copies, rows: int) -> Tensor | None:
        """Return a mask of trainings × rows × parties that is 1 where a party is present, or None if all are."""
        if not self.share or self.parties == 1:
            return None
        rngs = [self.rngs[training] for training in trainings]
        n_absent = np.array([rng.integers(1, self.parties, (rows, 1)) for rng in rngs])
        n_absent *= np.array([rng.random((rows, 1)) for rng in rngs]) < self.share
        # In each row, the parties with the lowest random numbers are the absent ones.
        noise = np.array([rng.random((rows, self.parties)) for rng in rngs])
        threshold = np.take_along_axis(np.sort(noise), n_absent, axis=2)
        return torch.from_numpy(noise >= threshold).float()


class Head(Learner):
    """The label holder's side of one or more trainings, with a network and a task for each.

    Gradients and early stopping depend only on `training_labels`, so those can be noised while the test loss uses
    `true_labels`. Rows are trainings × batch, and embeddings are trainings × parties × batch × width.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        optimizer: OptimizerConfig,
        tasks: Sequence[Task],
        *,
        training_labels: Array,
        true_labels: Array,
        average_windows: Sequence[int] = (1,),
        dropout: PartyDropout = PartyDropout(),
    ) -> None:
        super().__init__(networks, optimizer, average_windows)
        self.tasks = tasks
        self.dropout = dropout
        self._training_targets = torch.stack([task.encode(training_labels) for task in tasks])
        self._true_targets = torch.stack([task.encode(true_labels) for task in tasks])

    def learn(
        self, trainings: Copies, rows: Tensor, embeddings: Tensor, present: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Take one optimizer step, and return each training's loss and the gradient of the embeddings."""
        received = embeddings.detach().requires_grad_()
        inputs = [received.transpose(1, 2)]
        if present is not None:
            inputs.append(present)
        losses = self._losses(trainings, rows, self.forward(trainings, *inputs), self._training_targets)
        losses.sum().backward()
        self.step()
        assert received.grad is not None
        return losses.detach(), received.grad

    def validation_loss(self, trainings: Copies, rows: Tensor, embeddings: Tensor) -> list[float]:
        """Return each training's loss on the labels that it trains on."""
        return self._losses(trainings, rows, self.outputs(trainings, embeddings), self._training_targets).tolist()

    def test_loss(self, trainings: Copies, rows: Tensor, embeddings: Tensor) -> list[float]:
        """Return each training's loss on the true labels."""
        return self._losses(trainings, rows, self.outputs(trainings, embeddings), self._true_targets).tolist()

    def outputs(self, trainings: Copies, embeddings: Tensor) -> Tensor:
        """Return the networks' outputs in eval mode, as trainings × rows × outputs."""
        chunks = embeddings.transpose(1, 2).split(CHUNK_ROWS, dim=1)
        return torch.cat([self.predict(trainings, chunk) for chunk in chunks], dim=1)

    def _losses(self, trainings: Copies, rows: Tensor, outputs: Tensor, targets: Tensor) -> Tensor:
        # `take` indexes the flattened targets, in which each training's follow the previous training's.
        offsets = targets.shape[1] * torch.tensor(trainings).unsqueeze(1)
        return self.tasks[0].losses(outputs, targets.take(rows + offsets)).mean(dim=1)
