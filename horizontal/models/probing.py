"""What a model does with a few rows: which inputs it takes, which layers it runs, and whether it gives logits."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...shared import seeds
from ...shared.storage.run_folder import Json
from ...shared.training import modules
from ...shared.training.isolation import seeded
from ...shared.training.outputs import output_tensors, pick_logits
from .architectures import Shape

PROBE_ROWS = 2
# From noise that no deep network overflows under, to noise that drives any linear layer far outside [0, 1].
_NOISE_SCALES = (0.01, 0.1, 1.0, 1.0, 10.0, 10.0)
# An unbounded output is positive in half of all trials, so it takes many to rule out chance.
_SIGN_REPEATS = 8


@torch.no_grad()
def run_probe(model: nn.Module, shape: Shape) -> tuple[Tensor, object]:
    """Run the model on made-up rows, and return those rows and its output.

    The rows are floats, or the ids 0 and 1 for a model that takes only integers.
    """
    floats = torch.from_numpy(seeds.rng(0, "probe").random((PROBE_ROWS, *shape), np.float32))
    try:
        return floats, model(floats.clone())
    except Exception:
        ids = floats.round().long()
        with suppress(Exception):  # The first error is the one to show.
            return ids, model(ids.clone())
        raise


def looks_up_inputs(model: nn.Module, batch: Tensor) -> bool:
    """Return whether the model uses its inputs as indices, as an embedding of token ids does, cast or not.

    Such inputs must not be scaled. Looking up anything else, such as positions, does not count.

    Args:
        model: The model, which is left as it is.
        batch: A few unscaled rows, of any dtype.
    """
    if modules.is_stock(model) and not any(isinstance(one, nn.Embedding | nn.EmbeddingBag) for one in model.modules()):
        return False
    model = modules.in_mode(modules.copy_model(model), train=False)
    for inputs in (batch.to(torch.int64, copy=True), batch.to(torch.float32, copy=True)):
        tracker = _LookupTracker(inputs)
        # Most models refuse one of the two dtypes.
        with seeded(0), torch.no_grad(), suppress(Exception), tracker:
            model(inputs)
        if tracker.found_lookup:
            return True
    return False


def takes_integers(model: nn.Module, batch: Tensor) -> bool:
    """Return whether the model runs on int64 rows. One that casts some columns to ids may need floats for the rest."""
    model = modules.in_mode(modules.copy_model(model), train=False)
    with seeded(0), torch.no_grad(), suppress(Exception):
        model(batch.to(torch.int64, copy=True))
        return True
    return False


class _LookupTracker(TorchFunctionMode):
    """Follows a model's inputs through torch's functions, until they meet a weight or serve as indices."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.found_lookup = False
        # Holding the tensors keeps their ids from being reused.
        self._from_inputs = {id(inputs): inputs}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        operands = list(output_tensors([args, kwargs]).values())
        if name.endswith("_as") or name == "to":  # Their other operand lends only its shape or its dtype.
            operands = operands[:1]
        tracked = [tensor for tensor in operands if id(tensor) in self._from_inputs]
        has_weight = any(isinstance(tensor, nn.Parameter) for tensor in operands)
        has_ids = any(tensor.dtype in (torch.int32, torch.int64) for tensor in tracked)

        is_embedding = function in (functional.embedding, functional.embedding_bag, functional.one_hot)
        indexes_weight = has_weight and name in ("__getitem__", "index_select", "embedding")
        if has_ids and (is_embedding or indexes_weight):
            self.found_lookup = True

        result = function(*args, **(kwargs or {}))
        ignores_values = name.endswith("_like") or name.startswith("new_")
        gives_positions = name.startswith("arg") or name in ("sort", "topk", "nonzero")
        if tracked and not (has_weight or ignores_values or gives_positions):
            # A mask, and positions that are counted from it, say nothing of the inputs' scale.
            results = output_tensors(result).values()
            self._from_inputs |= {id(tensor): tensor for tensor in results if tensor.dtype != torch.bool}
        return result


def gives_probabilities(model: nn.Module, inputs: Tensor, n_outputs: int, *, train: bool) -> bool:
    """Return whether the model's outputs stay between 0 and 1 whatever its weights, as logits never do.

    Judging by values finds a last sigmoid or softmax however it is written, and whatever reshapes or averages follow.
    """
    return _stays_within(_outputs_under_noise(model, inputs, n_outputs, (0.0, *_NOISE_SCALES), train=train), 1 + 1e-4)


def is_never_negative(model: nn.Module, inputs: Tensor) -> bool:
    """Return whether a model's single output stays at or above 0 whatever its weights, as after a ReLU."""
    scales = _NOISE_SCALES * _SIGN_REPEATS
    return _stays_within(_outputs_under_noise(model, inputs, 1, scales, train=False), math.inf)


def _stays_within(all_outputs: Iterable[Tensor], highest: float) -> bool:
    """Return whether no output lies outside 0 to `highest`, and some output is above 0."""
    any_positive = False
    with seeded(0), torch.no_grad():
        for outputs in all_outputs:
            if (outputs < 0).any() or (outputs > highest).any():
                return False
            any_positive = any_positive or bool((outputs > 0).any())
    return any_positive


def _outputs_under_noise(
    model: nn.Module, inputs: Tensor, n_outputs: int, scales: Iterable[float], *, train: bool
) -> Iterator[Tensor]:
    """Yield the outputs of copies of the model, each with noise of one of these scales on its weights."""
    for scale in scales:
        noisy = modules.in_mode(modules.copy_model(model), train=train)
        for parameter in noisy.parameters():
            if scale and parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter), alpha=scale)
        try:
            outputs = pick_logits(noisy(inputs.clone()), n_outputs)
        except Exception:  # Noise can make a weight invalid, such as a distribution's scale.
            continue
        yield outputs


def last_activation(model: nn.Module, inputs: Tensor, *, train: bool) -> tuple[str | None, str]:
    """Return "sigmoid" or "softmax" for the last that the model calls, if any, and the layer in which it ends."""
    model = modules.in_mode(modules.copy_model(model), train=train)
    running: list[str] = []
    calls: list[tuple[str, str]] = []

    def enter(label: str, *_: object) -> None:
        running.append(label)

    def leave(*_: object) -> None:
        running.pop()

    def record(name: str) -> None:
        if running:
            calls.append((name, running[-1]))

    for name, layer in model.named_modules():
        label = f'{type(layer).__name__} ("{name}")' if name else f"{type(layer).__name__}.forward"
        layer.register_forward_pre_hook(partial(enter, label), prepend=True)
        layer.register_forward_hook(leave)
    with seeded(0), torch.no_grad(), _CallListener(record):
        model(inputs.clone())
    for name, label in reversed(calls):
        for activation in ("sigmoid", "softmax"):
            if activation in name:
                return activation, label
        if name in ("linear", "conv1d", "conv2d", "conv3d"):  # Any earlier one is a gate or attention.
            break
    return None, calls[-1][1]


class _CallListener(TorchFunctionMode):
    """Tells a callback the name of each torch function that is called."""

    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__()
        self._callback = callback

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._callback(getattr(function, "__name__", ""))
        return function(*args, **(kwargs or {}))


def layers_in_order(model: nn.Module, shape: Shape) -> list[str]:
    """Return the names of the layers that own parameters, in the order in which they run, not that of definition."""
    model = modules.in_mode(modules.copy_model(model), train=False)
    layers = {name: layer for name, layer in model.named_modules() if list(layer.parameters(recurse=False))}
    calls: list[nn.Module] = []
    for layer in layers.values():
        layer.register_forward_pre_hook(lambda called, _: calls.append(called))
    with seeded(0):
        run_probe(model, shape)
    last_call = {layer: index for index, layer in enumerate(calls)}
    return sorted(layers, key=lambda name: last_call.get(layers[name], -1))


def layer_table(model: nn.Module, shape: Shape) -> list[Json]:
    """Describe the innermost layers and those that own parameters, as they run, with the shape of a row's output."""
    model = modules.in_mode(modules.copy_model(model), train=False)
    table: dict[str, Json] = {}

    def describe_layer(name: str, layer: nn.Module, _: object, output: object) -> None:
        parameters = [parameter for parameter in layer.parameters(recurse=False) if parameter.requires_grad]
        table[name] = {
            "layer": name,
            "type": f"{type(layer).__name__}({layer.extra_repr()})",
            "output": list(output.shape[1:]) if isinstance(output, Tensor) else [],
            "parameters": sum(parameter.numel() for parameter in parameters),
        }

    for name, layer in model.named_modules():
        if not list(layer.children()) or list(layer.parameters(recurse=False)):
            layer.register_forward_hook(partial(describe_layer, name))
    with seeded(0):
        run_probe(model, shape)
    return list(table.values())
