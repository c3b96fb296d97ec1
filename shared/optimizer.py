"""Adam and SGD, straight on torch's fused kernels.

torch.optim's classes import the compiler, which takes a second, and their bookkeeping outweighs a small model's update.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import torch
from torch import Tensor

from . import modules
from .arrays import Weights


@dataclass(frozen=True)
class Descent:
    """An optimizer's settings. Momentum applies to SGD alone, and `eps` to Adam."""

    name: Literal["adam", "sgd"]
    lr: float
    momentum: float = 0.0
    weight_decay: float = 0.0
    eps: float = 1e-8

    def reach(self, steps: int) -> float:
        """How far so many steps of SGD go on a constant gradient of 1, as momentum builds up from rest."""
        rho = self.momentum
        return self.lr * (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)


class Optimizer:
    """`mu` pulls the parameters to where they began. `correction` is added to every gradient."""

    def __init__(
        self, parameters: Mapping[str, Tensor], descent: Descent, *, mu: float = 0.0, correction: Weights | None = None
    ) -> None:
        self._mu, self._anchors = mu, [(p, p.detach().clone()) for p in parameters.values() if mu]
        corrections = {name: torch.empty_like(p) for name, p in parameters.items() if correction}
        modules.assign(corrections, correction or {})
        self._corrections = [(parameters[name], tensor) for name, tensor in corrections.items()]
        self._names, self._parameters, self._descent = list(parameters), list(parameters.values()), descent
        self._first = [torch.zeros_like(p) for p in self._parameters]
        self._second = [torch.zeros_like(p) for p in self._parameters if descent.name == "adam"]
        self._steps = self._parameters[0].new_zeros(len(parameters))
        self._own_steps = self._steps.unbind()

    @property
    def state(self) -> dict[str, Tensor]:
        """The live tensors that a later optimizer needs to carry on."""
        slots = {"first": self._first, "second": self._second}
        moments = {f"{slot}.{name}": m for slot in slots for name, m in zip(self._names, slots[slot], strict=False)}
        return moments | {"steps": self._steps}

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters that have a gradient, and clear it."""
        for parameter, anchor in self._anchors:
            if parameter.grad is not None:
                parameter.grad.add_(parameter - anchor, alpha=self._mu)
        for parameter, correction in self._corrections:
            if parameter.grad is not None:
                parameter.grad.add_(correction)
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        used, descent = [p.grad is not None for p in self._parameters], self._descent
        parameters, first = list(compress(self._parameters, used)), list(compress(self._first, used))
        if descent.name == "adam":
            self._steps.add_(1 if all(used) else self._steps.new_tensor(used))
            second, steps = list(compress(self._second, used)), list(compress(self._own_steps, used))
            torch._fused_adam_(
                parameters, gradients, first, second, [], steps, lr=descent.lr, beta1=0.9, beta2=0.999,
                eps=descent.eps, weight_decay=descent.weight_decay, amsgrad=False, maximize=False,
            )  # fmt: skip
        else:
            torch._fused_sgd_(
                parameters, gradients, first if descent.momentum else [], lr=descent.lr, momentum=descent.momentum,
                weight_decay=descent.weight_decay, dampening=0.0, nesterov=False, maximize=False, is_first_step=False,
            )  # fmt: skip
        for parameter in parameters:
            parameter.grad = None
