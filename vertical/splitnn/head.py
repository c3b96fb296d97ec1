"""The head: it owns the labels, the fusion of the embeddings and the loss. Only gradients leave it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ...shared.arrays import Array
from ...shared.training.accel.stack import Copies
from ...shared.training.optimizer import OptimizerConfig
from ..target import Target
from .learner import Learner
from .networks import CHUNK


@dataclass(frozen=True)
class PartyDropout:
    """In a `share` of the rows, some parties sit out: any number short of all, each number as often."""

    share: float = 0.0
    parties: int = 1
    rngs: Sequence[np.random.Generator] = ()

    def present(self, which: Copies, rows: int) -> Tensor | None:
        """Trainings × rows × parties. Each training draws from its own one of `rngs`."""
        if not self.share or (parties := self.parties) == 1:
            return None
        rngs = [self.rngs[k] for k in which]
        absent = np.array([rng.integers(1, parties, (rows, 1)) for rng in rngs])
        absent *= np.array([rng.random((rows, 1)) for rng in rngs]) < self.share
        noise = np.array([rng.random((rows, parties)) for rng in rngs])
        return torch.from_numpy(noise >= np.take_along_axis(np.sort(noise), absent, axis=2)).float()


class Head(Learner):
    """It has a network, a target and a horizon for each training, and takes what a `Party` sends.

    Gradients and stopping follow `training_labels` alone, so those can be noised while scores use `true_labels`.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        descent: OptimizerConfig,
        targets: Sequence[Target],
        *,
        training_labels: Array,
        true_labels: Array,
        horizons: Sequence[int] = (1,),
        dropout: PartyDropout = PartyDropout(),
    ) -> None:
        super().__init__(networks, descent, horizons)
        self.targets = targets
        self.dropout = dropout
        self._training_labels, self._true_labels = (
            torch.stack([target.encode(labels) for target in targets]) for labels in (training_labels, true_labels)
        )

    def learn(self, which: Copies, rows: Tensor, embeddings: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        """Take a step, and return each training's loss on its batch, and the gradient of the embeddings."""
        received = embeddings.detach().requires_grad_()
        outputs = self(which, received.transpose(1, 2), *([] if present is None else [present]))
        losses = self._losses(which, rows, outputs, self._training_labels)
        losses.sum().backward()
        self.step()
        assert received.grad is not None
        return losses.detach(), received.grad

    def validation_loss(self, which: Copies, rows: Tensor, embeddings: Tensor) -> list[float]:
        return self._losses(which, rows, self.outputs(which, embeddings), self._training_labels).tolist()

    def test_loss(self, which: Copies, rows: Tensor, embeddings: Tensor) -> list[float]:
        return self._losses(which, rows, self.outputs(which, embeddings), self._true_labels).tolist()

    def outputs(self, which: Copies, embeddings: Tensor) -> Tensor:
        return torch.cat(
            [self.predict(which, chunk) for chunk in embeddings.transpose(1, 2).split(CHUNK, dim=1)], dim=1
        )

    def _losses(self, which: Copies, rows: Tensor, outputs: Tensor, labels: Tensor) -> Tensor:
        due = labels.take(rows + labels.shape[1] * torch.tensor(which).unsqueeze(1))
        return self.targets[0].losses(outputs, due).mean(dim=1)
