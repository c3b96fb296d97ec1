"""A party, which owns its inputs, an encoder and that encoder's optimizer. Only embeddings leave it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...shared.arrays import Array
from ...shared.sequences import grouped
from ...shared.training.accel.stack import Copies
from ...shared.training.optimizer import OptimizerConfig
from .learner import Learner
from .networks import CHUNK_ROWS
from .user_encoders import can_share_a_stack


@dataclass(frozen=True)
class EncoderSetup:
    """One party's encoder in one training.

    Attributes:
        inputs: The party's inputs for all rows.
        encoder: The untrained encoder.
        average_window: The number of steps that the moving average of its weights covers.
        seed: The seed of any random numbers that a user's encoder draws. A built-in encoder has none.
    """

    inputs: Array
    encoder: nn.Module
    average_window: int = 1
    seed: int | None = None

    @property
    def is_built_in(self) -> bool:
        return self.seed is None


class _EncoderGroup(NamedTuple):
    """Encoders that train as one stack: their numbers, their learner, and their inputs one below the other."""

    numbers: list[int]
    learner: Learner
    inputs: Tensor


class _GroupCall(NamedTuple):
    """One group's share of a step.

    Attributes:
        group: The group.
        copies: The positions in the group of the encoders that take part.
        batch_numbers: For each of those, which of the step's batches it takes.
        row_offsets: For each of those, where its rows start in the group's inputs.
    """

    group: _EncoderGroup
    copies: Copies
    batch_numbers: Tensor
    row_offsets: Tensor


class _StepLayout(NamedTuple):
    """The calls that make up a step, and the order that sorts their outputs, unless they are sorted already."""

    calls: list[_GroupCall]
    output_order: Tensor | None


class Party:
    """Runs one party's encoder in a deployment, or every party's encoders in a simulation.

    Encoders never see each other's inputs, but those of the same architecture run as one stack for speed. Rows are
    trainings × batch. An embedding and its gradient are trainings × encoders × batch × width.

    Args:
        setups: For each training, its encoders. Every training has equally many.
        optimizer: The optimizer's settings.
    """

    def __init__(self, setups: Sequence[Sequence[EncoderSetup]], optimizer: OptimizerConfig) -> None:
        all_setups = [setup for training in setups for setup in training]
        self._encoders_per_training = len(setups[0])
        self._n_rows = len(all_setups[0].inputs)
        one_by_one = [[number] for number in range(len(all_setups))]
        grouping = _stackable_groups(all_setups) if len(setups) > 1 else one_by_one
        self._groups = [_make_group(numbers, all_setups, optimizer) for numbers in grouping]
        self._layouts: dict[Copies, _StepLayout] = {}

    def announce(self, trainings: Copies, rows: Tensor) -> None:
        """Set the rows of the batch that `forward` embeds next."""
        self._trainings = trainings
        self._batch_rows = rows

    def forward(self) -> Tensor:
        """Return the embedding of the announced batch. Its autograd graph stays here, for `backward`."""
        self._embedding = self._encode(Learner.forward, self._trainings, self._batch_rows)
        return self._embedding.detach()

    def backward(self, gradient: Tensor) -> None:
        """Update the encoders, given the gradient of the loss with respect to the last embedding."""
        # This equals `backward(gradient)`, which would make torch import its symbolic shapes and take 0.3 s.
        (self._embedding * gradient).sum().backward()
        for call in self._layout(self._trainings).calls:
            call.group.learner.step()

    def embed(self, trainings: Copies, rows: Tensor) -> Tensor:
        """Return the embedding of these rows in eval mode."""
        chunks = rows.split(CHUNK_ROWS, dim=1)
        return torch.cat([self._encode(Learner.predict, trainings, chunk) for chunk in chunks], dim=2)

    def keep(self, trainings: Copies) -> None:
        """Remember these trainings' current weights as their best so far."""
        for call in self._layout(trainings).calls:
            call.group.learner.keep(call.copies)

    def restore(self) -> None:
        """End the training, and give every encoder its best weights."""
        for group in self._groups:
            group.learner.restore()

    def state(self) -> dict[str, Any]:
        """Return a checkpoint of a party that has a single encoder."""
        return self._groups[0].learner.state()

    def resume(self, state: dict[str, Any]) -> None:
        """Load a checkpoint that `state` returned."""
        self._groups[0].learner.resume(state)

    def _encode(self, run: Callable[[Learner, Copies, Tensor], Tensor], trainings: Copies, rows: Tensor) -> Tensor:
        layout = self._layout(trainings)
        outputs = []
        for call in layout.calls:
            group_rows = rows.index_select(0, call.batch_numbers) + call.row_offsets
            inputs = call.group.inputs.index_select(0, group_rows.view(-1)).view(*group_rows.shape, -1)
            outputs.append(run(call.group.learner, call.copies, inputs))
        embedding = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        if layout.output_order is not None:
            embedding = embedding.index_select(0, layout.output_order)
        return embedding.view(len(trainings), self._encoders_per_training, *embedding.shape[1:])

    def _layout(self, trainings: Copies) -> _StepLayout:
        if trainings not in self._layouts:
            self._layouts[trainings] = self._make_layout(trainings)
        return self._layouts[trainings]

    def _make_layout(self, trainings: Copies) -> _StepLayout:
        """Work out which encoders of each group belong to these trainings."""
        calls = []
        called_numbers = []
        for group in self._groups:
            owners = [number // self._encoders_per_training for number in group.numbers]
            copies = tuple(copy for copy, training in enumerate(owners) if training in trainings)
            if not copies:
                continue
            batch_numbers = torch.tensor([trainings.index(owners[copy]) for copy in copies])
            row_offsets = self._n_rows * torch.tensor(copies).unsqueeze(1)
            calls.append(_GroupCall(group, copies, batch_numbers, row_offsets))
            called_numbers += [group.numbers[copy] for copy in copies]
        is_sorted = called_numbers == sorted(called_numbers)
        return _StepLayout(calls, None if is_sorted else torch.tensor(called_numbers).argsort())


def _stackable_groups(setups: Sequence[EncoderSetup]) -> list[list[int]]:
    """Group the numbers of the encoders that can run as one stack."""

    def architecture(number: int) -> Hashable:
        # A rare category can give a party one more input in some folds than in others.
        setup = setups[number]
        return setup.inputs.shape[1], setup.is_built_in, repr(setup.encoder)

    groups = []
    for numbers in grouped(range(len(setups)), architecture):
        first = setups[numbers[0]]
        encoders = [setups[number].encoder for number in numbers]
        if first.is_built_in or len(numbers) == 1 or can_share_a_stack(encoders, first.inputs.shape[1]):
            groups.append(numbers)
        else:
            groups += [[number] for number in numbers]
    return groups


def _make_group(numbers: list[int], all_setups: Sequence[EncoderSetup], optimizer: OptimizerConfig) -> _EncoderGroup:
    setups = [all_setups[number] for number in numbers]
    learner = Learner(
        [setup.encoder for setup in setups],
        optimizer,
        [setup.average_window for setup in setups],
        seeds=[setup.seed for setup in setups if setup.seed is not None],
    )
    # A single encoder's inputs are not copied, because they may be those of a very long table.
    inputs = np.concatenate([setup.inputs for setup in setups]) if len(setups) > 1 else setups[0].inputs
    return _EncoderGroup(numbers, learner, torch.from_numpy(np.ascontiguousarray(inputs)))
