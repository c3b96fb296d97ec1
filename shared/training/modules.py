"""Moving weights into and out of a torch module."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..arrays import Weights


def tensors(model: nn.Module) -> dict[str, Tensor]:
    """The module's live parameters and persistent buffers, a tied tensor only once."""
    stored = model.state_dict().keys()
    return {name: t for name, t in (*model.named_parameters(), *model.named_buffers()) if name in stored}


def trainable(model: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def to_arrays(source: Mapping[str, Tensor]) -> Weights:
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        for name, tensor in source.items()
    }


@torch.no_grad()
def assign(target: Mapping[str, Tensor], weights: Weights) -> None:
    for name, tensor in target.items():
        tensor.copy_(torch.from_numpy(weights[name]))


def state_dict(model: nn.Module, weights: Weights) -> Weights:
    """The weights as `load_state_dict` wants them, with a tied tensor under each of its names."""
    names = {id(tensor): name for name, tensor in tensors(model).items()}
    stored = ((key, names.get(id(tensor))) for key, tensor in model.state_dict(keep_vars=True).items())
    return {key: weights[name] for key, name in stored if name and name in weights}


def in_mode(model: nn.Module, *, train: bool) -> nn.Module:
    """A user's `train` often returns nothing."""
    model.train(train)
    return model


def has_hooks(layer: nn.Module) -> bool:
    return any((layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks))


def is_stock(model: nn.Module) -> bool:
    """Whether it runs none of a user's code."""
    return all(
        type(layer).__module__.startswith("torch.nn.modules.") and not has_hooks(layer) and "forward" not in vars(layer)
        for layer in model.modules()
    )


def is_rowwise(model: nn.Module, *, train: bool) -> bool:
    """Whether its output for a row is known not to depend on the rest of the batch."""
    return is_stock(model) and not any(_mixes_rows(layer, train) for layer in model.modules())


def _mixes_rows(layer: nn.Module, train: bool) -> bool:
    if isinstance(layer, nn.modules.batchnorm._NormBase):
        return train or not layer.track_running_stats
    along = getattr(layer, "start_dim", getattr(layer, "dim", 1))
    return isinstance(layer, nn.RNNBase | nn.MultiheadAttention) or along not in (1, -1)
