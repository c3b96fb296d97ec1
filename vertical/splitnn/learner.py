"""What a party and the head have in common: like networks in training, and the weights that they predict with."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...shared.training import modules
from ...shared.training.accel.stack import Copies, Stack, StackOptimizer
from ...shared.training.optimizer import Optimizer, OptimizerConfig

SINGLE_TRAINING: Copies = (0,)  # Of a training that runs by itself.
Tensors = dict[str, Tensor]


class Learner:
    """Several `networks` run as a stack. Inputs and outputs have a batch for each copy that is asked.

    A horizon is the number of steps that a copy's moving average of the weights looks back on; 1 is no average.
    Networks that may draw random numbers have `seeds`, so that none draws another's.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        descent: OptimizerConfig,
        horizons: Sequence[int],
        seeds: Sequence[int] = (),
    ) -> None:
        self.networks = list(networks)
        self._draws = bool(seeds)
        self._stack = Stack(networks) if len(networks) > 1 else None
        if self._stack:
            self._live = [{"all": row} for row in self._stack.rows]
            self._generators = self._stack.generators
            self._optimizer: Optimizer | StackOptimizer = StackOptimizer(self._stack, [descent] * len(networks))
        else:
            self._live = [modules.trainable(networks[0])]
            self._generators = [torch.Generator()]
            self._optimizer = Optimizer(self._live[0], descent)
        for generator, seed in zip(self._generators, seeds, strict=False):
            generator.manual_seed(seed)
        self._averages = [_cloned(live) for live in self._live] if max(horizons) > 1 else self._live
        self._untrained = modules.tensors(networks[0]).keys() - modules.trainable(networks[0]).keys()
        # Tensors that change in place, as a replayed step needs.
        self._horizons = torch.tensor(horizons)
        self._steps = torch.zeros_like(self._horizons)
        self._shares = torch.ones(len(networks))
        self._own_steps = self._steps.unbind()
        self._own_shares = self._shares.unbind()
        self._kept: dict[int, Tensors] = {}

    def __call__(self, which: Copies, *inputs: Tensor) -> Tensor:
        """In training. After the backward pass comes `step`."""
        self._which = which
        return self._run(which, inputs, train=True)

    @torch.no_grad()
    def step(self) -> None:
        self._optimizer.step()
        if self._averages is self._live:
            return
        torch._foreach_add_([self._own_steps[k] for k in self._which], 1)
        # A shorter memory at first, so that the random initial weights are soon forgotten.
        self._shares.copy_(1 / torch.minimum(self._horizons, 1 + self._steps // 4))
        shares = [self._own_shares[k] for k in self._which for _ in self._live[k]]
        torch._foreach_lerp_(_listed(self._averages, self._which), _listed(self._live, self._which), shares)

    @torch.no_grad()
    def predict(self, which: Copies, *inputs: Tensor) -> Tensor:
        if self._averages is self._live:
            return self._run(which, inputs, train=False)
        weights = _listed(self._live, which)
        trained = [tensor.clone() for tensor in weights]
        torch._foreach_copy_(weights, _listed(self._averages, which))
        outputs = self._run(which, inputs, train=False)
        torch._foreach_copy_(weights, trained)
        return outputs

    def keep(self, which: Copies) -> None:
        """Remember what these copies now predict with as their best."""
        for k in which:
            self._kept[k] = _cloned(self._averages[k] | self._buffers(k))

    @torch.no_grad()
    def restore(self) -> None:
        """End the training. Each of `networks` is now what was kept, in eval mode."""
        for k, kept in self._kept.items():
            for name, tensor in (self._live[k] | self._buffers(k)).items():
                tensor.copy_(kept[name])
            self.networks[k].eval()
        self._averages = self._live

    def state(self) -> dict[str, Any]:
        """All that a single network needs to go on after an epoch."""
        arrays = {name: modules.to_arrays(tensors) for name, tensors in self._tensors().items()}
        return arrays | {"steps": int(self._steps[0]), "random": self._generators[0].get_state().numpy()}

    def resume(self, state: dict[str, Any]) -> None:
        self.keep(SINGLE_TRAINING)
        for name, tensors in self._tensors().items():
            modules.assign(tensors, state[name])
        self._steps[0] = int(state["steps"])
        self._generators[0].set_state(torch.tensor(state["random"]))

    def _tensors(self) -> dict[str, Tensors]:
        assert isinstance(self._optimizer, Optimizer)
        weights = {"network": modules.tensors(self.networks[0]), "average": self._averages[0], "kept": self._kept[0]}
        return weights | {"optimizer": self._optimizer.state}

    def _buffers(self, k: int) -> Tensors:
        """Looked up each time, as a network may replace its own."""
        tensors = modules.tensors(self.networks[k]) if self._untrained else {}
        return {name: tensor for name, tensor in tensors.items() if name in self._untrained}

    def _run(self, which: Copies, inputs: Sequence[Tensor], *, train: bool) -> Tensor:
        if self._stack:
            return self._stack(which, *inputs, train=train)
        modules.in_mode(self.networks[0], train=train)
        with self._drawing():
            outputs: Tensor = self.networks[0](*(one.squeeze(0) for one in inputs))
        return outputs.unsqueeze(0)

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        if self._draws:
            torch.set_rng_state(self._generators[0].get_state())
        yield
        if self._draws:
            self._generators[0].set_state(torch.get_rng_state())


def _cloned(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _listed(copies: Sequence[Tensors], which: Copies) -> list[Tensor]:
    return [tensor for k in which for tensor in copies[k].values()]


# Former names, until their importers have moved.
ONE = SINGLE_TRAINING
