"""One trial step, which shows how a model behaves."""

import copy
import random
from contextlib import AbstractContextManager
from inspect import isroutine
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from . import modules
from .isolation import seeded

_TORCH_S_OWN = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "training")
# Any other object, such as a generator, could change unseen.
_PLAIN = (type(None), int, float, str, Tensor, torch.dtype, torch.device)


class Behaviour(NamedTuple):
    eval_outputs: Tensor
    train_outputs: Tensor
    gradients: Tensor


def perturbed(model: nn.Module, seed: int = 0) -> nn.Module:
    """A copy with noise on its weights, since a layer that starts at zero hides everything before it."""
    model = copy.deepcopy(model)
    with seeded(seed, next(model.parameters()).device.type), torch.no_grad():
        for parameter in modules.trainable(model).values():
            parameter.add_(torch.randn_like(parameter), alpha=0.1 * (parameter.abs().mean().item() or 1))
    return model


def trial(model: nn.Module, inputs: Tensor, autocast: AbstractContextManager[object]) -> Behaviour:
    """Score and train once, on a model that can be spared."""
    with seeded(0, inputs.device.type):
        with autocast:
            with torch.no_grad():
                eval_outputs = modules.in_mode(model, train=False)(inputs.clone()).float()
            train_outputs = modules.in_mode(model, train=True)(inputs.clone()).float()
        train_outputs.cos().sum().backward()
    gradients = [p.grad.flatten() for p in model.parameters() if p.is_leaf and p.grad is not None]
    if not gradients:
        raise ValueError("No parameter gets a gradient. Pass a plain module, neither scripted nor frozen.")
    return Behaviour(eval_outputs, train_outputs.detach(), torch.cat(gradients))


def is_steady(model: nn.Module, *inputs: Tensor) -> bool:
    """Whether its calls are seen to leave Python's side of the model as it was, so that one can stand for many."""
    model = copy.deepcopy(model)
    stored = modules.tensors(model)

    def fields() -> list[object]:
        own = [{key: v for key, v in vars(layer).items() if key not in _TORCH_S_OWN} for layer in model.modules()]
        return tree_leaves(own)

    def python_side() -> str:
        buffers = [(b.data_ptr(), name in stored or b.tolist()) for name, b in model.named_buffers()]
        return repr((fields(), buffers, random.random(), np.random.random()))  # noqa: NPY002

    with seeded(0, inputs[0].device.type):
        before = python_side()
    with seeded(0, inputs[0].device.type):
        for train in (True, False):
            modules.in_mode(model, train=train)(*(one.clone() for one in inputs))
        return python_side() == before and all(isinstance(field, _PLAIN) or isroutine(field) for field in fields())


def without_dropout(model: nn.Module) -> nn.Module:
    """Changed in place, for comparing ways to run it that draw other masks."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.dropout._DropoutNd):
            layer.p = 0.0
    return model
