"""Many copies of one network, run as one through `torch.func`. A small network's step is mostly the cost of calls."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from ...sequences import grouped as grouped
from ...sequences import in_even_parts as in_even_parts
from .. import modules
from ..optimizer import Optimizer, OptimizerConfig

# The numbers of some of a stack's copies, in rising order.
Copies = tuple[int, ...]
# Floats in a cache line. Every copy starts on one, since a kernel's rounding can depend on where its data starts.
_LINE = 16


class Stack:
    """Takes over the storage of `copies`, which stay ordinary modules: each can be scored, saved or loaded alone.

    `weights` has a row of trainable numbers a copy. On a CPU a copy's `nn.Dropout` layers draw from its own one of
    `generators`, just what they would draw from the global one. Any other random operation raises there.
    """

    def __init__(self, copies: Sequence[nn.Module]) -> None:
        self.copies = list(copies)
        self.generators = [torch.Generator() for _ in copies]
        self._shapes = {name: tensor.shape for name, tensor in modules.trainable(copies[0]).items()}
        sizes = [shape.numel() for shape in self._shapes.values()]
        self._sizes = [*sizes, -sum(sizes) % _LINE]
        self.weights = next(iter(modules.trainable(copies[0]).values())).new_zeros(len(copies), sum(self._sizes))
        self.rows = self.weights.unbind()
        self._pattern = self._make_pattern()
        owns = [dict(one.named_parameters()) | dict(one.named_buffers()) for one in copies]
        self._others = {n: torch.stack([own[n].detach() for own in owns]) for n in owns[0] if n not in self._shapes}
        for number, own in enumerate(owns):
            places = self.named(self.rows[number]) | {name: all_[number] for name, all_ in self._others.items()}
            for name, place in places.items():
                own[name].data = place.copy_(own[name].detach())
        self._tied = len(owns[0]) < len(copies[0].state_dict())
        self._used: tuple[Copies, Tensor] | None = None

    def named(self, rows: Tensor) -> dict[str, Tensor]:
        """Views by parameter name of one or more rows that are laid out as those of `weights`."""
        parts = zip(self._shapes.items(), rows.split_with_sizes(self._sizes, dim=-1), strict=False)
        return {name: part.view((*rows.shape[:-1], *shape)) for (name, shape), part in parts}

    def __call__(self, which: Copies, *inputs: Tensor, train: bool = True, shared: bool = False) -> Tensor:
        """The outputs of these copies. Each input has a batch a copy, or is one batch for all if `shared`."""
        weights = picked(self.weights, which).detach().requires_grad_(train)
        others = {name: picked(tensor, which) for name, tensor in self._others.items()}
        self._drawing[:] = [self.generators[number] for number in which]
        if self._pattern.training != train:  # Setting it visits every layer.
            self._pattern.train(train)
        dims = (0, *[None if shared else 0] * len(inputs))
        randomness = "error" if weights.is_cpu else "different"
        outputs: Tensor = vmap(self._one, dims, randomness=randomness)(self.named(weights) | others, *inputs)
        if train:
            self._used = which, weights
            for name, tensor in others.items() if not _adjacent(which) else ():
                torch._foreach_copy_([self._others[name][number] for number in which], tensor.unbind())
        return outputs

    def hand_out_gradients(self) -> None:
        """After the backward pass, give each of the last call's `rows` its gradient."""
        assert self._used and self._used[1].grad is not None  # noqa: PT018
        for number, gradient in zip(self._used[0], self._used[1].grad.unbind(), strict=True):
            self.rows[number].grad = gradient
        self._used = None

    def _one(self, tensors: dict[str, Tensor], *inputs: Tensor) -> Any:
        return functional_call(self._pattern, tensors, inputs, tie_weights=self._tied)

    def _make_pattern(self) -> nn.Module:
        pattern = modules.in_mode(copy.deepcopy(self.copies[0]), train=True)
        self._drawing: list[torch.Generator] = []
        for layer in pattern.modules():
            if type(layer) is nn.Dropout and 0 < layer.p < 1 and self.weights.is_cpu:
                layer.__class__ = _Dropout
                vars(layer)["generators"] = self._drawing
        return pattern


class StackOptimizer:
    """Each copy has its own settings and count of steps. Those with equal settings share one call."""

    def __init__(self, stack: Stack, descents: Sequence[OptimizerConfig], *, corrected: bool = False) -> None:
        self._stack = stack
        self._optimizers = []
        self._states: dict[int, dict[str, Tensor]] = {}
        self._corrections: dict[str, Tensor] = {}
        for group in grouped(range(len(descents)), descents.__getitem__):
            optimizer = Optimizer({str(k): stack.rows[k] for k in group}, descents[group[0]], corrected=corrected)
            self._optimizers.append(optimizer)
            self._corrections |= optimizer.corrections
            state = optimizer.state
            for k, steps in zip(group, state["steps"].split(1), strict=True):
                slots = [slot for slot in ("first", "second") if f"{slot}.{k}" in state]
                moments = {f"{slot}.{n}": m for slot in slots for n, m in stack.named(state[f"{slot}.{k}"]).items()}
                self._states[k] = moments | {"steps": steps}

    def step(self) -> None:
        """Update the copies of the stack's last call in training."""
        self._stack.hand_out_gradients()
        for optimizer in self._optimizers:
            optimizer.step()

    def restart(self) -> None:
        for optimizer in self._optimizers:
            optimizer.restart()

    def state(self, number: int) -> dict[str, Tensor]:
        """As an `Optimizer` of that copy alone has it, but with one count of steps for all its parameters."""
        return self._states[number]

    def corrections(self, number: int) -> dict[str, Tensor]:
        return self._stack.named(self._corrections[str(number)]) if self._corrections else {}


def in_step(batches: Mapping[int, Sequence[Tensor]]) -> Iterator[tuple[Copies, Tensor]]:
    """Each copy's batches in their order, those of equal length stacked.

    A short last batch waits for others of its length, since padding would change BatchNorm's statistics.
    """
    queues = sorted((number, parts) for number, parts in batches.items() if parts)
    longest = max((len(parts) for _, parts in queues), default=0)
    ticks = [[(number, parts[at]) for number, parts in queues if at < len(parts) - 1] for at in range(longest - 1)]
    for tick in (*ticks, [(number, parts[-1]) for number, parts in queues]):
        for group in grouped(tick, lambda pair: len(pair[1])):
            yield tuple(number for number, _ in group), torch.stack([batch for _, batch in group])


def _adjacent(which: Copies) -> bool:
    return which[-1] - which[0] == len(which) - 1


def picked(stacked: Tensor, which: Copies) -> Tensor:
    """By no tensor of indices, which would have to come from the host."""
    return stacked[which[0] : which[-1] + 1] if _adjacent(which) else torch.stack([stacked[k] for k in which])


class _Dropout(nn.Dropout):
    generators: list[torch.Generator]

    def forward(self, input: Tensor) -> Tensor:
        return input * _Masks.apply(input.detach(), 1 - self.p, self) if self.training else input


class _Masks(torch.autograd.Function):
    """Only a function's own `vmap` rule sees the copies side by side."""

    @staticmethod
    def forward(*_: Any) -> Tensor:
        raise NotImplementedError("dropout on a tensor that all copies share")

    @staticmethod
    def setup_context(*_: Any, **__: Any) -> None: ...

    @staticmethod
    def vmap(_: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        like, kept, layer = arguments
        masks = like.new_empty(like.movedim(dims[0], 0).shape)
        for mask, generator in zip(masks, layer.generators, strict=True):
            mask.bernoulli_(kept, generator=generator)
        return masks.div_(kept), 0
