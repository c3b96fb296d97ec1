"""Networks in training, with their optimizer and a moving average of their weights. Parties and the head use it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...shared.training import modules
from ...shared.training.accel.stack import Copies as Copies
from ...shared.training.accel.stack import Stack, StackOptimizer
from ...shared.training.optimizer import Optimizer, OptimizerConfig, foreach

# The `trainings` argument for a training that runs by itself, as in a deployment.
SINGLE_TRAINING: Copies = (0,)

NamedTensors = dict[str, Tensor]


class Learner:
    """Trains one network, or several copies of one architecture as a `Stack`.

    Methods take the numbers of the copies to run. Inputs and outputs have one batch for each of those.

    Args:
        networks: The copies.
        optimizer: The optimizer's settings.
        average_windows: For each copy, the number of steps that its moving average covers. 1 means no average.
        seeds: For networks that may draw random numbers, a seed for each copy, so that none affects another.
    """

    def __init__(
        self,
        networks: Sequence[nn.Module],
        optimizer: OptimizerConfig,
        average_windows: Sequence[int],
        seeds: Sequence[int] = (),
    ) -> None:
        self.networks = list(networks)
        self._stack = Stack(networks) if len(networks) > 1 else None
        self._optimizer: Optimizer | StackOptimizer
        if self._stack:
            self._weights = [{"all": row} for row in self._stack.rows]
            self._generators = self._stack.generators
            self._optimizer = StackOptimizer(self._stack, [optimizer] * len(networks))
        else:
            self._weights = [modules.trainable(networks[0])]
            self._generators = [torch.Generator()]
            self._optimizer = Optimizer(self._weights[0], optimizer)
        self._untrained_names = modules.tensors(networks[0]).keys() - modules.trainable(networks[0]).keys()
        self._best: dict[int, NamedTensors] = {}

        self._has_own_rng = bool(seeds)
        for generator, seed in zip(self._generators, seeds, strict=False):
            generator.manual_seed(seed)

        self._averaging = max(average_windows) > 1
        self._averages = [_clone(weights) for weights in self._weights] if self._averaging else self._weights
        # These are tensors that change in place, because a replayed step runs no Python.
        self._average_windows = torch.tensor(average_windows)
        self._steps = torch.zeros_like(self._average_windows)
        self._average_rates = torch.ones(len(networks))
        self._steps_by_copy = self._steps.unbind()
        self._average_rate_by_copy = self._average_rates.unbind()

    def forward(self, copies: Copies, *inputs: Tensor) -> Tensor:
        """Run the copies in training mode. Call `step` after the backward pass."""
        self._last_copies = copies
        return self._run(copies, inputs, train=True)

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights and moving averages of the copies that `forward` last ran."""
        self._optimizer.step()
        if not self._averaging:
            return
        copies = self._last_copies
        foreach("add_", [self._steps_by_copy[copy] for copy in copies], 1)
        # The window is shorter at first, so that the random initial weights are soon forgotten.
        self._average_rates.copy_(1 / torch.minimum(self._average_windows, 1 + self._steps // 4))
        rates = [self._average_rate_by_copy[copy] for copy in copies for _ in self._weights[copy]]
        foreach("lerp_", _flatten(self._averages, copies), _flatten(self._weights, copies), rates)

    @torch.no_grad()
    def predict(self, copies: Copies, *inputs: Tensor) -> Tensor:
        """Run the copies in eval mode, with their averaged weights."""
        if not self._averaging:
            return self._run(copies, inputs, train=False)
        weights = _flatten(self._weights, copies)
        backup = [tensor.clone() for tensor in weights]
        foreach("copy_", weights, _flatten(self._averages, copies))
        outputs = self._run(copies, inputs, train=False)
        foreach("copy_", weights, backup)
        return outputs

    def keep(self, copies: Copies) -> None:
        """Remember the weights that these copies now predict with as their best so far."""
        for copy in copies:
            self._best[copy] = _clone(self._averages[copy] | self._untrained_tensors(copy))

    @torch.no_grad()
    def restore(self) -> None:
        """End the training: give each network its best weights, and put it in eval mode."""
        for copy, best in self._best.items():
            for name, tensor in (self._weights[copy] | self._untrained_tensors(copy)).items():
                tensor.copy_(best[name])
            self.networks[copy].eval()
        self._averaging = False
        self._averages = self._weights

    def state(self) -> dict[str, Any]:
        """Return a checkpoint of a single network's training, taken between epochs."""
        arrays = {name: modules.to_arrays(tensors) for name, tensors in self._checkpoint_tensors().items()}
        return arrays | {"steps": int(self._steps[0]), "random": self._generators[0].get_state().numpy()}

    def resume(self, state: dict[str, Any]) -> None:
        """Load a checkpoint that `state` returned."""
        self.keep(SINGLE_TRAINING)  # The stored best weights need tensors to be loaded into.
        for name, tensors in self._checkpoint_tensors().items():
            modules.assign(tensors, state[name])
        self._steps[0] = int(state["steps"])
        self._generators[0].set_state(torch.tensor(state["random"]))

    def _checkpoint_tensors(self) -> dict[str, NamedTensors]:
        assert isinstance(self._optimizer, Optimizer)
        return {
            "network": modules.tensors(self.networks[0]),
            "average": self._averages[0],
            "kept": self._best[0],
            "optimizer": self._optimizer.state,
        }

    def _untrained_tensors(self, copy: int) -> NamedTensors:
        """Return the buffers and frozen parameters. They are looked up each time, as a network may replace them."""
        if not self._untrained_names:
            return {}
        tensors = modules.tensors(self.networks[copy])
        return {name: tensor for name, tensor in tensors.items() if name in self._untrained_names}

    def _run(self, copies: Copies, inputs: Sequence[Tensor], *, train: bool) -> Tensor:
        if self._stack:
            return self._stack(copies, *inputs, train=train)
        network = modules.in_mode(self.networks[0], train=train)
        with self._own_rng():
            outputs: Tensor = network(*(batch.squeeze(0) for batch in inputs))
        return outputs.unsqueeze(0)

    @contextmanager
    def _own_rng(self) -> Iterator[None]:
        """Make torch's global generator continue this network's own random stream."""
        if self._has_own_rng:
            torch.set_rng_state(self._generators[0].get_state())
        yield
        if self._has_own_rng:
            self._generators[0].set_state(torch.get_rng_state())


def _clone(tensors: NamedTensors) -> NamedTensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _flatten(tensors_by_copy: Sequence[NamedTensors], copies: Copies) -> list[Tensor]:
    return [tensor for copy in copies for tensor in tensors_by_copy[copy].values()]
