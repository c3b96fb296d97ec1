"""Whether a network's copies can run as one, and how many of them fit."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .. import modules
from ..isolation import seeded
from ..trial import is_steady, perturbed, without_dropout
from .stack import Stack


def stacks(model: nn.Module, *inputs: Tensor) -> bool:
    """Two unlike copies must give the outputs, gradients and buffers together that each gives alone."""
    try:
        if not is_steady(model, *inputs):
            return False
        copies = [perturbed(model, seed) for seed in (0, 1)]
        if not inputs[0].is_cpu:  # There all copies draw from one generator.
            copies = list(map(without_dropout, copies))
        batches = [torch.stack([one, one.flip(0)]) for one in inputs]
        alone = [_alone(copy.deepcopy(one), [batch[k] for batch in batches], k) for k, one in enumerate(copies)]
        pairs = zip(_together(Stack(copies), batches), zip(*alone, strict=True), strict=True)
        return all((found - torch.stack(due)).norm() <= 1e-2 * torch.stack(due).norm() for found, due in pairs)
    except Exception:  # A user's model can object in any way, such as by branching on a value.
        return False


def _alone(model: nn.Module, inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    with seeded(seed, inputs[0].device.type):
        outputs = modules.in_mode(model, train=True)(*(one.clone() for one in inputs))
        # This raises for an unused parameter, which in a stack would decay as it would not alone.
        gradients = torch.autograd.grad(outputs.cos().sum(), list(modules.trainable(model).values()))
        scored = modules.in_mode(model, train=False)(*(one.clone() for one in inputs))
    return [outputs, torch.cat([gradient.flatten() for gradient in gradients]), scored]


def _together(stack: Stack, inputs: Sequence[Tensor]) -> list[Tensor]:
    with seeded(0, inputs[0].device.type):
        for seed, generator in enumerate(stack.generators):
            generator.manual_seed(seed)
        outputs = stack((0, 1), *(one.clone() for one in inputs))
        outputs.cos().sum().backward()
        stack.hand_out_gradients()
        gradients = stack.named(torch.stack([row.grad for row in stack.rows if row.grad is not None]))
        scored = stack((0, 1), *(one.clone() for one in inputs), train=False)
    return [outputs, torch.cat([gradient.reshape(2, -1) for gradient in gradients.values()], dim=1), scored]


def footprint(model: nn.Module, *inputs: Tensor) -> tuple[int, int]:
    """The bytes that one copy takes in training: for itself, and for each row of a batch."""
    model = modules.in_mode(copy.deepcopy(model), train=True)
    saved = {}
    own = {tensor.untyped_storage().data_ptr(): tensor.nbytes for tensor in modules.tensors(model).values()}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.nbytes
        return tensor

    with seeded(0, inputs[0].device.type), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(*(one.clone() for one in inputs))
    activations = sum(size for place, size in saved.items() if place not in own)
    # Weights, a picked copy of them, two of the gradient, two moments, an anchor and a correction.
    return 8 * sum(own.values()), 3 * activations // len(inputs[0])
