"""What a party and the head have in common: a network in training, and the weights that it predicts with."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..shared import modules
from ..shared.optimizer import Descent, Optimizer


class Learner:
    """`horizon` is the number of steps that the moving average of the weights looks back on; 1 is no average."""

    def __init__(self, network: nn.Module, descent: Descent, horizon: int) -> None:
        self.network, self._average = network, copy.deepcopy(network).eval()
        self._live, self._averaged = (list(modules.trainable(one).values()) for one in (network, self._average))
        self._optimizer = Optimizer(modules.trainable(network), descent)
        self._horizon, self._steps, self._restored = horizon, 0, False

    @property
    def predictor(self) -> nn.Module:
        """The network to predict with, in eval mode."""
        if not self._restored:
            for average, live in zip(self._average.buffers(), self.network.buffers(), strict=True):
                average.copy_(live)
        return self._average

    def keep(self) -> None:
        """Remember the present predictor as the best."""
        self._kept = modules.to_arrays(modules.tensors(self.predictor))

    def restore(self) -> None:
        """End the training, at the predictor that was kept."""
        modules.assign(modules.tensors(self._average), self._kept)
        self._restored = True

    def state(self) -> dict[str, Any]:
        """All that the training needs to go on after an epoch."""
        arrays = {name: modules.to_arrays(tensors) for name, tensors in self._tensors().items()}
        return arrays | {"kept": self._kept, "steps": self._steps}

    def resume(self, state: dict[str, Any]) -> None:
        for name, tensors in self._tensors().items():
            modules.assign(tensors, state[name])
        self._kept, self._steps = state["kept"], int(state["steps"])

    def _tensors(self) -> dict[str, dict[str, Tensor]]:
        networks = {"network": modules.tensors(self.network), "average": modules.tensors(self._average)}
        return networks | {"optimizer": self._optimizer.state}

    @torch.no_grad()
    def _step(self) -> None:
        self._optimizer.step()
        self._steps += 1
        # A shorter memory at first, so that the random initial weights are soon forgotten.
        torch._foreach_lerp_(self._averaged, self._live, 1 / min(self._horizon, 1 + self._steps // 4))
