"""Trial steps on a spare copy of a model, which show how it behaves before any training relies on that."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager
from inspect import isroutine
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from . import modules
from .isolation import seeded
from .outputs import output_tensors

_MODULE_INTERNALS = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set", "training")
# Any other object, such as a generator, could change without a trace in its repr.
_TRANSPARENT_TYPES = (type(None), int, float, str, Tensor, torch.dtype, torch.device)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


class Behaviour(NamedTuple):
    """What a model computed in a trial step, each as one flat tensor."""

    eval_outputs: Tensor
    train_outputs: Tensor
    gradients: Tensor


def perturbed(model: nn.Module, seed: int = 0) -> nn.Module:
    """Return a copy with noise on its weights, since a layer that starts at zero hides everything before it."""
    model = modules.copy_model(model)
    with seeded(seed, next(model.parameters()).device.type), torch.no_grad():
        for parameter in modules.trainable(model).values():
            typical_size = parameter.abs().mean().item() or 1
            parameter.add_(torch.randn_like(parameter), alpha=0.1 * typical_size)
    return model


def without_dropout(model: nn.Module) -> nn.Module:
    """Turn the model's dropout off, in place, in order to compare ways of running it that draw different masks."""
    for layer in model.modules():
        if isinstance(layer, _DROPOUTS):
            layer.p = 0.0
    return model


def trial(model: nn.Module, inputs: Tensor, autocast: AbstractContextManager[object]) -> Behaviour:
    """Run the model once in eval mode, and once forward and backward in train mode. This changes the model."""
    with seeded(0, inputs.device.type):
        with autocast:
            with torch.no_grad():
                eval_outputs = _flattened(modules.in_mode(model, train=False)(inputs.clone()))
            train_outputs = _flattened(modules.in_mode(model, train=True)(inputs.clone()))
        train_outputs.cos().sum().backward()
    gradients = [weight.grad for weight in model.parameters() if weight.is_leaf and weight.grad is not None]
    if not gradients:
        raise ValueError("No parameter gets a gradient. Pass a plain module, neither scripted nor frozen.")
    flat_gradients = torch.cat([gradient.to_dense().flatten() for gradient in gradients])
    return Behaviour(eval_outputs, train_outputs.detach(), flat_gradients)


def _flattened(output: object) -> Tensor:
    return torch.cat([tensor.float().flatten() for tensor in output_tensors(output).values()])


def is_stateless(model: nn.Module, *inputs: Tensor) -> bool:
    """Return whether calling the model changes nothing but its weights, so that one call can stand for many."""
    model = modules.copy_model(model)
    device = inputs[0].device.type
    with seeded(0, device):
        before = _python_state(model)
    with seeded(0, device):
        for train in (True, False):
            modules.in_mode(model, train=train)(*(one.clone() for one in inputs))
        after = _python_state(model)
    return after == before and all(
        isinstance(value, _TRANSPARENT_TYPES) or isroutine(value) for value in _attribute_values(model)
    )


def _python_state(model: nn.Module) -> str:
    """Describe all that a call could change outside the weights: attributes, unsaved buffers and the generators."""
    saved = modules.tensors(model)
    buffers = [
        (buffer.data_ptr(), None if name in saved else buffer.tolist()) for name, buffer in model.named_buffers()
    ]
    next_draws = (random.random(), np.random.random())  # noqa: NPY002
    return repr((list(_attribute_values(model)), buffers, next_draws))


def _attribute_values(model: nn.Module) -> Iterator[object]:
    for layer in model.modules():
        yield from _leaves([value for name, value in vars(layer).items() if name not in _MODULE_INTERNALS])


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        yield from _leaves(list(value.values()))
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _leaves(entry)
    else:
        yield value
