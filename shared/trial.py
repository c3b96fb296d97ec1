"""One trial step, which shows how a model behaves."""

import copy
import random
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from . import modules
from .isolation import repeatable

_TORCH_S_OWN = ("_parameters", "_buffers", "_modules")


class Behaviour(NamedTuple):
    eval_outputs: Tensor
    train_outputs: Tensor
    gradients: Tensor


def jolted(model: nn.Module, seed: int = 0) -> nn.Module:
    """A copy with noise on its weights, since a layer that starts at zero hides everything before it."""
    model = copy.deepcopy(model)
    with repeatable(seed, next(model.parameters()).device.type), torch.no_grad():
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


def is_steady(model: nn.Module, *inputs: Tensor) -> bool:
    """Whether a step leaves Python's side of the model as it was, so that one call can stand for many."""
    model = copy.deepcopy(model).train()

    def python_side() -> str:
        fields = [{k: v for k, v in vars(layer).items() if k not in _TORCH_S_OWN} for layer in model.modules()]
        stored = modules.tensors(model)
        buffers = [(b.data_ptr(), name in stored or b.tolist()) for name, b in model.named_buffers()]
        return repr((fields, buffers, random.random(), np.random.random()))  # noqa: NPY002

    with repeatable(0, inputs[0].device.type):
        before = python_side()
    with repeatable(0, inputs[0].device.type):
        model(*(one.clone() for one in inputs))
        return python_side() == before
