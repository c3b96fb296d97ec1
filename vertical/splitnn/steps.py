"""One training step of SplitNN: embeddings go up to the head, and gradients come back down."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ...shared.training.accel.replay import RecordedSteps
from ...shared.training.accel.stack import Copies
from ...shared.training.optimizer import foreach
from .head import Head


class PartyInterface(Protocol):
    """What the training loop needs from a `Party`, which may be here or at the other end of a connection."""

    def announce(self, trainings: Copies, rows: Tensor, /) -> None: ...
    def forward(self) -> Tensor: ...
    def backward(self, gradient: Tensor, /) -> None: ...
    def embed(self, trainings: Copies, rows: Tensor, /) -> Tensor: ...
    def keep(self, trainings: Copies, /) -> None: ...
    def restore(self) -> None: ...


class StepTraffic(NamedTuple):
    """Each training's loss in a step, and what was sent each way, as trainings × parties × batch × width."""

    losses: Tensor
    embeddings: Tensor
    gradients: Tensor


def split_step(
    parties: Sequence[PartyInterface], head: Head, trainings: Copies, rows: Tensor, present: Tensor | None = None
) -> StepTraffic:
    """Train the parties and the head on one batch of `rows` for each training. `present` is party dropout's mask."""
    # All parties hear of the batch before any is waited for, so that remote ones work at the same time.
    for party in parties:
        party.announce(trainings, rows)
    sent = [party.forward() for party in parties]
    embeddings = concat_embeddings(sent)
    losses, gradients = head.learn(trainings, rows, embeddings, present)
    gradient_by_party = gradients.split([embedding.shape[1] for embedding in sent], dim=1)
    for party, gradient in zip(parties, gradient_by_party, strict=True):
        party.backward(gradient)
    return StepTraffic(losses, embeddings, gradients)


def concat_embeddings(embeddings: list[Tensor]) -> Tensor:
    """Join embeddings along their dimension of parties, without copying a single one."""
    return torch.cat(embeddings, dim=1) if len(embeddings) > 1 else embeddings[0]


class _ReplayBuffers(NamedTuple):
    """The tensors that a recorded step reads its dropout mask from, and writes its results to."""

    present: Tensor | None
    traffic: StepTraffic


class SplitStepRunner:
    """Runs `split_step`, or replays its recorded operators, which is faster and gives the same bits."""

    def __init__(self, parties: Sequence[PartyInterface], head: Head) -> None:
        self._parties = parties
        self._head = head
        self._recorded_steps = RecordedSteps()
        self._buffers: dict[tuple[Copies, int], _ReplayBuffers] = {}

    def run(self, trainings: Copies, rows: Tensor, *, record: bool) -> StepTraffic:
        """Take one step. The result is valid only until the next step, which may overwrite it.

        With `record`, later steps of the same trainings with the same batch size are replayed.
        """
        batch_size = rows.shape[1]
        key = (trainings, batch_size)
        present = self._head.dropout.draw(trainings, batch_size)
        if key not in self._buffers:
            traffic = split_step(self._parties, self._head, trainings, rows, present)
            if record:
                self._buffers[key] = _ReplayBuffers(present, traffic)
            return traffic

        buffers = self._buffers[key]
        if buffers.present is not None and present is not None:
            buffers.present.copy_(present)

        def step_into_buffers(rows: Tensor) -> Tensor:
            traffic = split_step(self._parties, self._head, trainings, rows, buffers.present)
            foreach("copy_", list(buffers.traffic), list(traffic))
            return buffers.traffic.losses

        self._recorded_steps(key, step_into_buffers, rows)
        return buffers.traffic
