"""A party: it owns its inputs, an encoder and its optimizer. Only embeddings leave it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...shared.arrays import Array
from ...shared.training.accel.stack import Copies, grouped
from ...shared.training.optimizer import OptimizerConfig
from .learner import Learner
from .networks import CHUNK, interchangeable


@dataclass(frozen=True)
class EncoderSetup:
    """One party's part in one training. A user's encoder has a `seed`, for any numbers that it draws."""

    inputs: Array
    encoder: nn.Module
    horizon: int = 1
    seed: int | None = None


class _Call(NamedTuple):
    """One learner's share of a step. For each of its `copies`: whose batch it takes, and where its inputs start."""

    learner: Learner
    copies: Copies
    inputs: Tensor
    batches: Tensor
    starts: Tensor


class Party:
    """`parts` has a list for each training: one party's part, or in a simulation those of all, side by side.

    Rows are trainings × batch, and an embedding or its gradient is trainings × parts × batch × width. Parts never mix,
    but like encoders of several trainings share one call.
    """

    def __init__(self, parts: Sequence[Sequence[EncoderSetup]], descent: OptimizerConfig) -> None:
        self._parts = [part for training in parts for part in training]
        self._each = len(parts[0])
        self._teams = _teams(self._parts) if len(parts) > 1 else [[number] for number in range(self._each)]
        teams = [[self._parts[number] for number in team] for team in self._teams]
        self._learners = [_learner(team, descent) for team in teams]
        self._inputs = [_joined([part.inputs for part in team]) for team in teams]
        self._plans: dict[Copies, tuple[list[_Call], Tensor | None]] = {}

    def announce(self, which: Copies, rows: Tensor) -> None:
        """The next batch of these trainings. Parties on other machines start on it now, all at once."""
        self._which = which
        self._rows = rows

    def forward(self) -> Tensor:
        """The embedding of that batch. The graph behind it stays here, for `backward`."""
        self._embedding = self._encode(Learner.__call__, self._which, self._rows)
        return self._embedding.detach()

    def backward(self, gradient: Tensor) -> None:
        """Learn from the loss's gradient with respect to the last embedding."""
        # As a scalar, since handing `backward` a gradient makes torch import its symbolic shapes, which takes 0.3 s.
        (self._embedding * gradient).sum().backward()
        for call in self._plan(self._which)[0]:
            call.learner.step()

    def embed(self, which: Copies, rows: Tensor) -> Tensor:
        """The embedding of rows to predict."""
        return torch.cat([self._encode(Learner.predict, which, chunk) for chunk in rows.split(CHUNK, dim=1)], dim=2)

    def keep(self, which: Copies) -> None:
        for call in self._plan(which)[0]:
            call.learner.keep(call.copies)

    def restore(self) -> None:
        for learner in self._learners:
            learner.restore()

    def state(self) -> dict[str, Any]:
        """Of a single part."""
        return self._learners[0].state()

    def resume(self, state: dict[str, Any]) -> None:
        self._learners[0].resume(state)

    def _encode(self, run: Callable[[Learner, Copies, Tensor], Tensor], which: Copies, rows: Tensor) -> Tensor:
        (calls, order) = self._plan(which)
        outputs = []
        for call in calls:
            places = rows.index_select(0, call.batches) + call.starts
            inputs = call.inputs.index_select(0, places.view(-1)).view(*places.shape, -1)
            outputs.append(run(call.learner, call.copies, inputs))
        embedding = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        embedding = embedding if order is None else embedding.index_select(0, order)
        return embedding.view(len(which), self._each, *embedding.shape[1:])

    def _plan(self, which: Copies) -> tuple[list[_Call], Tensor | None]:
        """The calls for these trainings, and the order that sorts their outputs, unless they are sorted."""
        if which not in self._plans:
            calls = []
            numbers = []
            rows = len(self._parts[0].inputs)
            for team, learner, inputs in zip(self._teams, self._learners, self._inputs, strict=True):
                if copies := tuple(k for k, number in enumerate(team) if number // self._each in which):
                    batches = torch.tensor([which.index(team[k] // self._each) for k in copies])
                    calls.append(_Call(learner, copies, inputs, batches, rows * torch.tensor(copies).unsqueeze(1)))
                    numbers += [team[k] for k in copies]
            self._plans[which] = calls, None if numbers == sorted(numbers) else torch.tensor(numbers).argsort()
        return self._plans[which]


def _teams(parts: Sequence[EncoderSetup]) -> list[list[int]]:
    """The numbers of the parts that can be stacked. A rare category can give one fold an input more than another."""

    def kind(number: int) -> Hashable:
        return parts[number].inputs.shape[1], parts[number].seed is None, repr(parts[number].encoder)

    teams = []
    for team in grouped(range(len(parts)), kind):
        first = parts[team[0]]
        encoders = [parts[number].encoder for number in team]
        fits = first.seed is None or (len(team) > 1 and interchangeable(encoders, first.inputs.shape[1]))
        teams += [team] if fits else [[number] for number in team]
    return teams


def _learner(parts: Sequence[EncoderSetup], descent: OptimizerConfig) -> Learner:
    seeds = [part.seed for part in parts if part.seed is not None]
    return Learner([part.encoder for part in parts], descent, [part.horizon for part in parts], seeds)


def _joined(inputs: Sequence[Array]) -> Tensor:
    """A long table's are not copied."""
    return torch.from_numpy(np.ascontiguousarray(np.concatenate(inputs) if len(inputs) > 1 else inputs[0]))
