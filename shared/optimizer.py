"""Adam and SGD on torch's fused kernels.

torch.optim's classes import the compiler, which takes a second, and their bookkeeping outweighs a small model's update.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd


@dataclass(frozen=True)
class Descent:
    """An optimizer's settings. Momentum applies to SGD alone."""

    name: Literal["adam", "sgd"]
    lr: float
    momentum: float = 0.0
    weight_decay: float = 0.0


class Optimizer:
    def __init__(self, parameters: Mapping[str, Tensor], descent: Descent) -> None:
        self.parameters, self.descent = dict(parameters), descent
        self._first = {name: torch.zeros_like(p) for name, p in parameters.items()}
        adaptive = parameters if descent.name == "adam" else {}
        self._second = {name: torch.zeros_like(p) for name, p in adaptive.items()}
        self._steps = {name: p.new_zeros(()) for name, p in adaptive.items()}

    @property
    def state(self) -> dict[str, Tensor]:
        """The live tensors that a later optimizer needs to carry on."""
        slots = {"first": self._first, "second": self._second, "steps": self._steps}
        return {f"{slot}.{name}": tensor for slot, named in slots.items() for name, tensor in named.items()}

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters that have a gradient, and clear it."""
        gradients = {name: p.grad for name, p in self.parameters.items() if p.grad is not None}
        parameters, first = [self.parameters[name] for name in gradients], [self._first[name] for name in gradients]
        descent = self.descent
        if descent.name == "adam":
            second, steps = [self._second[name] for name in gradients], [self._steps[name] for name in gradients]
            adam(
                parameters, list(gradients.values()), first, second, [], steps, fused=True, lr=descent.lr,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=descent.weight_decay, amsgrad=False, maximize=False,
            )  # fmt: skip
        else:
            sgd(
                parameters, list(gradients.values()), [m if descent.momentum else None for m in first], fused=True,
                lr=descent.lr, momentum=descent.momentum, weight_decay=descent.weight_decay, dampening=0.0,
                nesterov=False, maximize=False,
            )  # fmt: skip
        for parameter in parameters:
            parameter.grad = None
