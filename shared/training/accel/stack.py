"""Many copies of one network, run as one through `torch.func`. A small network's step is mostly the cost of calls."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from ...sequences import grouped
from .. import modules
from ..optimizer import Optimizer, OptimizerConfig, foreach

# The numbers of some of a stack's copies, in rising order.
Copies = tuple[int, ...]
# Every copy starts on a cache line, since a kernel's rounding can depend on where its data starts.
_FLOATS_PER_CACHE_LINE = 16


class Stack:
    """Copies of one network, with their tensors stored side by side so that one call runs them all.

    The copies stay ordinary modules, whose tensors are now views: each can be scored, saved or loaded alone.

    Attributes:
        copies: The modules.
        weights: A matrix with one row for each copy, which holds all of that copy's trainable parameters.
        rows: Those rows, as the tensors that an optimizer updates.
        generators: One for each copy. On a CPU, its `nn.Dropout` layers draw from that just what they would draw from
            the global generator. Any other random operation raises an error there.
    """

    def __init__(self, copies: Sequence[nn.Module]) -> None:
        self.copies = list(copies)
        self.generators = [torch.Generator() for _ in copies]
        trainable = modules.trainable(copies[0])
        self._shapes = {name: parameter.shape for name, parameter in trainable.items()}
        sizes = [shape.numel() for shape in self._shapes.values()]
        padding = -sum(sizes) % _FLOATS_PER_CACHE_LINE
        self._sizes = [*sizes, padding]
        self.weights = next(iter(trainable.values())).new_zeros(len(copies), sum(self._sizes))
        self.rows = self.weights.unbind()
        self._active_generators: list[torch.Generator] = []
        self._template = self._make_template()

        tensors_by_copy = [dict(one.named_parameters()) | dict(one.named_buffers()) for one in copies]
        self._untrained = {
            name: torch.stack([tensors[name].detach() for tensors in tensors_by_copy])
            for name in tensors_by_copy[0]
            if name not in trainable
        }
        for number, tensors in enumerate(tensors_by_copy):
            views = self.named(self.rows[number]) | {name: stacked[number] for name, stacked in self._untrained.items()}
            for name, view in views.items():
                tensors[name].data = view.copy_(tensors[name].detach())
        self._has_tied_weights = len(tensors_by_copy[0]) < len(copies[0].state_dict())
        self._last_call: tuple[Copies, Tensor] | None = None

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Return views by parameter name of one or more rows that are laid out as those of `weights`."""
        parts = rows.split_with_sizes(self._sizes, dim=-1)[:-1]
        return {
            name: part.view((*rows.shape[:-1], *shape))
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def __call__(self, which: Copies, *inputs: Tensor, train: bool = True, shared: bool = False) -> Tensor:
        """Return the outputs of these copies. Each input has one batch per copy, or is one for all if `shared`."""
        weights = picked(self.weights, which).detach().requires_grad_(train)
        untrained = {name: picked(stacked, which) for name, stacked in self._untrained.items()}
        self._active_generators[:] = [self.generators[number] for number in which]
        if self._template.training != train:  # Setting it visits every layer.
            self._template.train(train)

        input_dims = [None if shared else 0 for _ in inputs]
        run_all = vmap(self._run_one, (0, *input_dims), randomness="error" if weights.is_cpu else "different")
        outputs: Tensor = run_all(self.named(weights) | untrained, *inputs)

        if train:
            self._last_call = which, weights
            if not _are_adjacent(which):  # `picked` then copied the buffers, and BatchNorm updated those copies.
                for name, updated in untrained.items():
                    foreach("copy_", [self._untrained[name][number] for number in which], updated.unbind())
        return outputs

    def assign_gradients(self) -> None:
        """After the backward pass, set `grad` on the `rows` of the copies that the last call trained."""
        assert self._last_call is not None
        which, weights = self._last_call
        assert weights.grad is not None
        for number, gradient in zip(which, weights.grad.unbind(), strict=True):
            self.rows[number].grad = gradient
        self._last_call = None

    def _run_one(self, tensors: dict[str, Tensor], *inputs: Tensor) -> Any:
        return functional_call(self._template, tensors, inputs, tie_weights=self._has_tied_weights)

    def _make_template(self) -> nn.Module:
        """Return the module whose code runs for all copies, with their tensors in place of its own."""
        template = modules.in_mode(modules.copy_model(self.copies[0]), train=True)
        for layer in template.modules():
            if type(layer) is nn.Dropout and 0 < layer.p < 1 and self.weights.is_cpu:
                layer.__class__ = _StackedDropout
                vars(layer)["generators"] = self._active_generators
        return template


class StackOptimizer:
    """The optimizers of a stack's copies, each with its own settings and count of steps.

    Copies with equal settings share one `Optimizer`, in which each is a single parameter that is named by its number.
    """

    def __init__(self, stack: Stack, configs: Sequence[OptimizerConfig], *, corrected: bool = False) -> None:
        self._stack = stack
        self._optimizers = []
        self._states: dict[int, dict[str, Tensor]] = {}
        self._corrections: dict[str, Tensor] = {}
        for group in grouped(range(len(configs)), configs.__getitem__):
            rows = {str(number): stack.rows[number] for number in group}
            optimizer = Optimizer(rows, configs[group[0]], corrected=corrected)
            self._optimizers.append(optimizer)
            self._corrections |= optimizer.corrections
            state = optimizer.state
            for number, steps in zip(group, state["steps"].split(1), strict=True):
                self._states[number] = self._moments_by_name(state, number) | {"steps": steps}

    def step(self) -> None:
        """Update the copies that the stack's last call trained."""
        self._stack.assign_gradients()
        for optimizer in self._optimizers:
            optimizer.step()

    def restart(self) -> None:
        for optimizer in self._optimizers:
            optimizer.restart()

    def state(self, number: int) -> dict[str, Tensor]:
        """Return one copy's state as its own `Optimizer` would, but with one count of steps for all parameters."""
        return self._states[number]

    def corrections(self, number: int) -> dict[str, Tensor]:
        """Return the live tensors that are added to one copy's gradients, by parameter name."""
        return self._stack.named(self._corrections[str(number)]) if self._corrections else {}

    def _moments_by_name(self, state: dict[str, Tensor], number: int) -> dict[str, Tensor]:
        moments = {}
        for kind in ("first", "second"):
            if f"{kind}.{number}" in state:
                for name, moment in self._stack.named(state[f"{kind}.{number}"]).items():
                    moments[f"{kind}.{name}"] = moment
        return moments


def in_step(batches: Mapping[int, Sequence[Tensor]]) -> Iterator[tuple[Copies, Tensor]]:
    """Yield the steps that take each copy through its batches, as the copies that step and their stacked batches.

    A short last batch waits for others of its length, since padding would change BatchNorm's statistics.
    """
    queues = {number: batches[number] for number in sorted(batches) if batches[number]}
    longest = max(map(len, queues.values()), default=0)
    steps = [
        {number: queue[position] for number, queue in queues.items() if position < len(queue) - 1}
        for position in range(longest - 1)
    ]
    steps.append({number: queue[-1] for number, queue in queues.items()})
    for step in steps:
        for group in grouped(step.items(), lambda item: len(item[1])):
            yield tuple(number for number, _ in group), torch.stack([batch for _, batch in group])


def picked(stacked: Tensor, which: Copies) -> Tensor:
    """Return `stacked[which]` without a tensor of indices, which would have to be sent to a GPU."""
    if _are_adjacent(which):
        return stacked[which[0] : which[-1] + 1]
    return torch.stack([stacked[number] for number in which])


def _are_adjacent(which: Copies) -> bool:
    return which[-1] - which[0] == len(which) - 1


class _StackedDropout(nn.Dropout):
    """Dropout under `vmap`, where each copy's mask comes from that copy's own generator."""

    generators: list[torch.Generator]

    def forward(self, input: Tensor) -> Tensor:
        return input * _DropoutMasks.apply(input.detach(), 1 - self.p, self) if self.training else input


class _DropoutMasks(torch.autograd.Function):
    """Draws the masks. It is a Function because only a Function's own `vmap` rule sees the copies side by side."""

    @staticmethod
    def forward(*_: Any) -> Tensor:
        raise NotImplementedError("dropout on a tensor that all copies share")

    @staticmethod
    def setup_context(*_: Any, **__: Any) -> None: ...

    @staticmethod
    def vmap(_: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        inputs, keep_probability, layer = arguments
        masks = inputs.new_empty(inputs.movedim(dims[0], 0).shape)
        for mask, generator in zip(masks, layer.generators, strict=True):
            mask.bernoulli_(keep_probability, generator=generator)
        return masks.div_(keep_probability), 0
