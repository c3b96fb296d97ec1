"""One trial step, which shows how a model behaves."""

import copy
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from . import modules
from .isolation import repeatable


class Behaviour(NamedTuple):
    eval_outputs: Tensor
    train_outputs: Tensor
    gradients: Tensor


def jolted(model: nn.Module) -> nn.Module:
    """A copy with noise on its weights, since a layer that starts at zero hides everything before it."""
    model = copy.deepcopy(model)
    with repeatable(0), torch.no_grad():
        for parameter in modules.trainable(model).values():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 * (parameter.abs().mean().item() or 1))
    return model


def trial(model: nn.Module, inputs: Tensor, autocast: AbstractContextManager[object]) -> Behaviour:
    """Score and train once, on a model that can be spared."""
    with repeatable(0, inputs.device.type):
        with autocast:
            with torch.no_grad():
                eval_outputs = model.eval()(inputs.clone()).float()
            train_outputs = model.train()(inputs.clone()).float()
        train_outputs.cos().sum().backward()
    gradients = [p.grad.flatten() for p in model.parameters() if p.is_leaf and p.grad is not None]
    if not gradients:
        raise ValueError("No parameter gets a gradient. Pass a plain module, neither scripted nor frozen.")
    return Behaviour(eval_outputs, train_outputs.detach(), torch.cat(gradients))
