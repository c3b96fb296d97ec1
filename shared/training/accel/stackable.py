"""Whether a network's copies can run as one stack, and how much memory each takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...errors import describe
from .. import modules
from ..isolation import seeded
from ..trial import is_stateless, perturbed, without_dropout
from . import SWITCHED_OFF, enabled
from .stack import Stack

_TOLERANCE = 1e-2
# In training a copy has its weights, a picked copy of them, two gradients, two moments, an anchor and a correction.
_TENSORS_PER_WEIGHT = 8


def stacks(model: nn.Module, *inputs: Tensor) -> bool:
    """Return whether copies of the model give in a stack what each gives alone, as tried on these inputs."""
    return stacking_obstacle(model, *inputs) is None


def stacking_obstacle(model: nn.Module, *inputs: Tensor) -> str | None:
    """Return why the model cannot be stacked, or None if it can."""
    if not enabled():
        return SWITCHED_OFF
    try:
        if _uses_gradient_hooks(model, inputs):
            return "The model has gradient hooks, which a stack would not call."
        if not is_stateless(model, *inputs):
            return "The model may keep state outside its weights."
        if not _agrees_with_copies_alone(model, inputs):
            return "In a stack the model gives other outputs or gradients."
    except Exception as error:  # A user's model can object in any way, such as by branching on a value.
        return f"A trial step in a stack failed. {describe(error)}"
    return None


def _uses_gradient_hooks(model: nn.Module, inputs: Sequence[Tensor]) -> bool:
    """Look for the hooks themselves, since one that clips gradients, say, may do nothing in a trial step."""
    if any(map(modules.has_gradient_hooks, model.modules())):
        return True
    if modules.is_stock(model):
        return False
    model = modules.in_mode(modules.copy_model(model), train=True)
    detector = _ActivationHookDetector()
    with seeded(0, inputs[0].device.type), detector:
        model(*_clones(inputs))
    return detector.found


class _ActivationHookDetector(TorchFunctionMode):
    """Notes whether a forward pass registers a hook on a tensor."""

    found = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found = self.found or function is Tensor.register_hook
        return function(*args, **(kwargs or {}))


def _agrees_with_copies_alone(model: nn.Module, inputs: Sequence[Tensor]) -> bool:
    """Compare two copies with different weights and batches, in a stack and out of it."""
    copies = [perturbed(model, seed) for seed in (0, 1)]
    if not inputs[0].is_cpu:  # There all copies draw from one generator.
        copies = [without_dropout(one) for one in copies]
    batches = [torch.stack([one, one.flip(0)]) for one in inputs]
    alone = [
        _run_alone(modules.copy_model(one), [batch[number] for batch in batches], seed=number)
        for number, one in enumerate(copies)
    ]
    expected = [torch.stack(pair) for pair in zip(*alone, strict=True)]
    found = _run_stacked(Stack(copies), batches)
    return all((one - due).norm() <= _TOLERANCE * due.norm() for one, due in zip(found, expected, strict=True))


def _run_alone(model: nn.Module, inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    """Return the outputs in training, the gradients, and then the outputs in eval mode, which show the buffers."""
    with seeded(seed, inputs[0].device.type):
        outputs = modules.in_mode(model, train=True)(*_clones(inputs))
        if not isinstance(outputs, Tensor):
            raise TypeError(f"A stack needs one tensor as the output, not a {type(outputs).__name__}.")
        # This raises for an unused parameter, which in a stack would decay as it would not alone.
        gradients = torch.autograd.grad(outputs.cos().sum(), list(modules.trainable(model).values()))
        eval_outputs = modules.in_mode(model, train=False)(*_clones(inputs))
    return [outputs, torch.cat([gradient.flatten() for gradient in gradients]), eval_outputs]


def _run_stacked(stack: Stack, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return what `_run_alone` does, for both copies of a stack."""
    with seeded(0, inputs[0].device.type):
        for seed, generator in enumerate(stack.generators):
            generator.manual_seed(seed)
        outputs = stack((0, 1), *_clones(inputs))
        outputs.cos().sum().backward()
        stack.assign_gradients()
        gradients = stack.named(torch.stack([row.grad for row in stack.rows if row.grad is not None]))
        eval_outputs = stack((0, 1), *_clones(inputs), train=False)
    return [outputs, torch.cat([gradient.reshape(2, -1) for gradient in gradients.values()], dim=1), eval_outputs]


def footprint(model: nn.Module, *inputs: Tensor) -> tuple[int, int]:
    """Estimate the bytes that one copy takes in training: for itself, and for each row of a batch."""
    model = modules.in_mode(modules.copy_model(model), train=True)
    weight_bytes = {_address(tensor): tensor.nbytes for tensor in modules.tensors(model).values()}
    saved_bytes = {}

    def note_size(tensor: Tensor) -> Tensor:
        saved_bytes[_address(tensor)] = tensor.nbytes
        return tensor.detach()  # A saved output would refer to its own graph, which could then never be freed.

    with seeded(0, inputs[0].device.type), torch.autograd.graph.saved_tensors_hooks(note_size, lambda tensor: tensor):
        model(*_clones(inputs))
    activation_bytes = sum(size for address, size in saved_bytes.items() if address not in weight_bytes)
    # The activations that autograd saves, their gradients, and as much again for temporaries.
    return _TENSORS_PER_WEIGHT * sum(weight_bytes.values()), 3 * activation_bytes // len(inputs[0])


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _clones(inputs: Sequence[Tensor]) -> list[Tensor]:
    """A model may overwrite its inputs."""
    return [one.clone() for one in inputs]
