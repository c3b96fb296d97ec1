"""One exchange between the parties and the head, and its replay where all are on this machine."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ...shared.training.accel.replay import RecordedSteps
from ...shared.training.accel.stack import Copies
from .head import Head


class PartyInterface(Protocol):
    """A `Party`, here or at the other end of a connection."""

    def announce(self, which: Copies, rows: Tensor) -> None: ...
    def forward(self) -> Tensor: ...
    def backward(self, gradient: Tensor) -> None: ...
    def embed(self, which: Copies, rows: Tensor) -> Tensor: ...
    def keep(self, which: Copies) -> None: ...
    def restore(self) -> None: ...


class Crossed(NamedTuple):
    """Each training's loss, and all that went up and down, as trainings × parties × batch × width."""

    losses: Tensor
    embeddings: Tensor
    gradients: Tensor


def step(
    parties: Sequence[PartyInterface], head: Head, which: Copies, rows: Tensor, present: Tensor | None = None
) -> Crossed:
    for party in parties:
        party.announce(which, rows)
    sent = [party.forward() for party in parties]
    losses, gradients = head.learn(which, rows, embeddings := concat_embeddings(sent), present)
    for party, gradient in zip(parties, gradients.split([one.shape[1] for one in sent], dim=1), strict=True):
        party.backward(gradient)
    return Crossed(losses, embeddings, gradients)


def concat_embeddings(embeddings: list[Tensor]) -> Tensor:
    return torch.cat(embeddings, dim=1) if len(embeddings) > 1 else embeddings[0]


class Steps:
    """A replay runs a recorded `step`'s operators, to the same bits. Its result lasts until the next step."""

    def __init__(self, parties: Sequence[PartyInterface], head: Head) -> None:
        self._parties = parties
        self._head = head
        self._records = RecordedSteps()
        self._held: dict[tuple[Copies, int], tuple[Tensor | None, Crossed]] = {}

    def __call__(self, which: Copies, rows: Tensor, *, replay: bool) -> Crossed:
        """With `replay`, later steps of these trainings on batches of this length are replayed."""
        key = (which, rows.shape[1])
        drawn = self._head.dropout.present(which, rows.shape[1])
        if key not in self._held:
            crossed = step(self._parties, self._head, which, rows, drawn)
            if replay:
                self._held[key] = drawn, crossed
            return crossed
        present, crossed = self._held[key]
        if present is not None and drawn is not None:
            present.copy_(drawn)

        def again(rows: Tensor) -> Tensor:
            torch._foreach_copy_(list(crossed), list(step(self._parties, self._head, which, rows, present)))
            return crossed.losses

        self._records(key, again, rows)
        return crossed


# Former names, until their importers have moved.
Sender = PartyInterface
joined = concat_embeddings
