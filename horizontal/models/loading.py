"""From `--model` to a network that is known to fit the data."""

import copy
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ...shared import seeds
from ...shared.errors import InputError, describe, suggest
from ...shared.storage.run_folder import Json
from ...shared.training import modules
from ...shared.training.isolation import seeded
from ...shared.training.trial import perturbed, trial
from ...shared.user_code import load_named
from .architectures import ARCHITECTURES, Factory, Shape, from_torchvision


def find_factory(model: str | Factory) -> Factory:
    if isinstance(model, nn.Module):
        raise InputError("model takes a class or function, called with (input_shape, n_classes), not a built network.")
    if callable(model):
        return model
    if model in ARCHITECTURES:
        return ARCHITECTURES[model]
    if ":" in model:
        return load_named(model, "--model")
    if model.endswith(".py"):
        raise InputError(f"Say what to take from {model}: --model {model}:NAME.")
    from torchvision import models

    if model in (names := models.list_models(models)):
        return partial(from_torchvision, model)
    raise InputError(f'There is no model "{model}". {suggest(model, [*ARCHITECTURES, *names])}')


@contextmanager
def blamed_on_model(shape: Shape, n_classes: int) -> Iterator[None]:
    """Turn whatever building or trying a model raises into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model does not work on inputs of shape {shape}. {describe(error)}\n"
            f"Choose another --model, such as mlp. Your own is called as NAME({shape}, {n_classes})."
        ) from error


def build(factory: Factory, shape: Shape, n_classes: int, seed: int) -> nn.Module:
    """The untrained network, which has given one score a class on a probe."""
    with blamed_on_model(shape, n_classes), seeded(seeds.derive(seed, "initial weights")):
        model = factory(shape, n_classes)
        if not isinstance(model, nn.Module):
            raise InputError(f"The model's function gave a {type(model).__name__}. It must return a torch.nn.Module.")
        with torch.no_grad():
            logits = modules.in_mode(model.float().cpu(), train=False)(
                _probe(shape)
            )  # Also gives lazy layers their weights.
        if any(parameter._backward_hooks for parameter in model.parameters()):
            raise InputError("A parameter has a hook, which copies of the model would lose. Hook its layer instead.")
        model = copy.deepcopy(model)  # The function may hand out a network that the user still holds.
    if not isinstance(logits, Tensor) or logits.shape != (2, n_classes):
        got = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(f"For 2 rows the model gives {got}. It must give one tensor of shape (2, {n_classes}).")
    if logits.min() >= 0 and torch.allclose(logits.sum(dim=1), logits.new_ones(2)):
        raise InputError("The model gives probabilities. Remove its last softmax, which the loss applies itself.")
    if not modules.trainable(model):
        raise InputError("The model has no trainable parameters. Give it some.")
    return model


def is_built_in(name: str) -> bool:
    return ":" not in name and not name.startswith("<")


def identified(name: str, model: nn.Module, shape: Shape) -> str:
    """A name that tells any model but flkit's own by its content."""
    return name if name in ARCHITECTURES else f"{name.rpartition(':')[2]} ({fingerprint(model, shape)[:16]})"


def fingerprint(model: nn.Module, shape: Shape) -> str:
    """Changes when the user edits a model and keeps its name. Rounding forgives other hardware's last digits."""
    behaviour = trial(perturbed(model), _probe(shape), nullcontext())
    rng = seeds.rng(0, "fingerprint")
    projections = [f"{part.numpy().ravel() @ rng.random(part.numel()):.3e}" for part in behaviour]
    layout = re.sub(r"0x[0-9a-f]+", "", f"{model} {list(modules.trainable(model))}")
    return hashlib.sha256(f"{layout} {projections}".encode()).hexdigest()


def layers_in_order(model: nn.Module, shape: Shape) -> list[str]:
    """The modules that own parameters, in the order that they run, which need not be the order of their definition."""
    model = modules.in_mode(copy.deepcopy(model), train=False)
    calls = list[nn.Module]()
    layers = {name: layer for name, layer in model.named_modules() if list(layer.parameters(recurse=False))}
    for layer in layers.values():
        layer.register_forward_pre_hook(lambda called, _: calls.append(called))
    with seeded(0), torch.no_grad():
        model(_probe(shape))
    position = {layer: index for index, layer in enumerate(calls)}
    return sorted(layers, key=lambda name: position.get(layers[name], -1))


def layer_table(model: nn.Module, shape: Shape) -> list[Json]:
    """The innermost modules and those that own parameters, as they run, each with the shape of one row's output."""
    model = modules.in_mode(copy.deepcopy(model), train=False)
    table = dict[str, Json]()

    def note(name: str, layer: nn.Module, _: object, output: object) -> None:
        size = list(output.shape[1:]) if isinstance(output, Tensor) else []
        count = sum(p.numel() for p in layer.parameters(recurse=False) if p.requires_grad)
        table[name] = {
            "layer": name,
            "type": f"{type(layer).__name__}({layer.extra_repr()})",
            "output": size,
            "parameters": count,
        }

    for name, layer in model.named_modules():
        if not list(layer.children()) or list(layer.parameters(recurse=False)):
            layer.register_forward_hook(partial(note, name))
    with seeded(0), torch.no_grad():
        model(_probe(shape))
    return list(table.values())


def _probe(shape: Shape) -> Tensor:
    return torch.from_numpy(seeds.rng(0, "probe").random((2, *shape), np.float32))
