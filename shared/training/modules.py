"""Helpers for any `nn.Module`: reading and setting its weights, copying it, and telling what kind of layers it has."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from ..arrays import Weights

# torch has no public way to list hooks. These are the attributes in which it keeps them.
_FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
_TENSOR_HOOKS = {
    "_backward_hooks": "register_hook",
    "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook",
}
_HOOK_CARRIER = "_flkit_parameter_hooks"
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)


def tensors(model: nn.Module) -> dict[str, Tensor]:
    """Return the model's live parameters and persistent buffers by name. A tied tensor appears only once."""
    stored = model.state_dict().keys()
    return {name: tensor for name, tensor in chain(model.named_parameters(), model.named_buffers()) if name in stored}


def weight_bytes(model: nn.Module) -> int:
    """Return the size of the model's parameters and persistent buffers."""
    return sum(tensor.nbytes for tensor in tensors(model).values())


def trainable(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters that are not frozen, by name."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def to_arrays(source: Mapping[str, Tensor]) -> Weights:
    """Copy tensors into contiguous numpy arrays."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()
        for name, tensor in source.items()
    }


@torch.no_grad()
def assign(target: Mapping[str, Tensor], weights: Weights) -> None:
    """Overwrite each target tensor, in place, with the array of the same name."""
    for name, tensor in target.items():
        tensor.copy_(torch.from_numpy(weights[name]))


def state_dict(model: nn.Module, weights: Weights) -> Weights:
    """Return the weights as `load_state_dict` wants them, with a tied tensor under each of its names."""
    first_names = {id(tensor): name for name, tensor in tensors(model).items()}
    state = {}
    for key, tensor in model.state_dict(keep_vars=True).items():
        name = first_names.get(id(tensor))
        if name and name in weights:
            state[key] = weights[name]
    return state


def in_mode(model: nn.Module, *, train: bool) -> nn.Module:
    """Put the model in train or eval mode and return it, which a user's own `train` method often fails to do."""
    model.train(train)
    return model


def copy_model[Model: nn.Module](model: Model) -> Model:
    """Return a deep copy that trains as the original does, also after it was pickled for another process.

    `copy.deepcopy` alone drops the hooks on parameters, leaves closures pointing at the original's layers, and
    refuses a layer that holds a computed weight, as under `weight_norm` or pruning.
    """
    copies: dict[int, Any] = {}  # deepcopy's memo, from the id of an original object to its copy.
    for layer in model.modules():
        for value in chain(vars(layer).values(), layer.buffers(recurse=False)):
            if isinstance(value, Tensor) and not value.is_leaf:
                copies[id(value)] = value.detach().clone()
        if _HOOK_CARRIER in vars(layer):
            copies[id(vars(layer)[_HOOK_CARRIER])] = _ParameterHookCarrier([])
    copied = copy.deepcopy(model, copies)

    for parameter, own in zip(model.parameters(), copied.parameters(), strict=True):
        vars(own).update(copy.deepcopy(vars(parameter), copies))
        for register, hook in _tensor_hooks(parameter):
            # A hook that is an object is copied, as deepcopy copies one on a layer.
            _register_hook(own, register, _rebound(copy.deepcopy(hook, copies), copies))
    hooked = [parameter for parameter in copied.parameters() if any(_tensor_hooks(parameter))]
    if hooked:
        vars(copied)[_HOOK_CARRIER] = _ParameterHookCarrier(hooked)

    for layer in copied.modules():
        attributes = vars(layer)
        for holder in (attributes, *(attributes.get(kind, {}) for kind in _FORWARD_HOOKS + _BACKWARD_HOOKS)):
            for key, value in holder.items():
                holder[key] = _rebound(value, copies)
        if is_parametrized(layer):
            _allow_pickling(layer, copies)
    return copied


class _ParameterHookCarrier:
    """An attribute of a model that takes its parameters' hooks through pickling, where torch would drop them."""

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        self._parameters = parameters

    def __getstate__(self) -> dict[str, Any]:
        return {"hooks": [(parameter, list(_tensor_hooks(parameter))) for parameter in self._parameters]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._parameters = [parameter for parameter, _ in state["hooks"]]
        for parameter, hooks in state["hooks"]:
            for register, hook in hooks:
                _register_hook(parameter, register, hook)


def _tensor_hooks(tensor: Tensor) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Yield each hook on the tensor, after the name of the method that registers one of its kind."""
    for attribute, register in _TENSOR_HOOKS.items():
        for hook in (getattr(tensor, attribute, None) or {}).values():
            yield register, hook


def _register_hook(parameter: Tensor, register: str, hook: Callable[..., Any]) -> None:
    """Register a hook, also on a parameter that was frozen after it got the hook, where torch would refuse."""
    requires_grad = parameter.requires_grad
    getattr(parameter.requires_grad_(), register)(hook)
    parameter.requires_grad_(requires_grad)


def _rebound(value: Any, copies: dict[int, Any], enclosing: tuple[Any, ...] = ()) -> Any:
    """Return the value's copy if it has one, or else, for a function, one that uses the copies of what it refers to.

    Whatever is no part of the copied model stays shared, such as a list of the user's to which a hook appends.
    """
    if id(value) in copies:
        return copies[id(value)]
    if any(value is function for function in enclosing):  # A function that calls itself.
        return value

    def rebind(part: Any) -> Any:
        return _rebound(part, copies, (*enclosing, value))

    if isinstance(value, MethodType):
        return MethodType(value.__func__, rebind(value.__self__))
    if type(value) is property:
        return property(rebind(value.fget), rebind(value.fset), rebind(value.fdel))
    if type(value) is partial:
        keywords = {key: rebind(part) for key, part in value.keywords.items()}
        return partial(rebind(value.func), *map(rebind, value.args), **keywords)
    if isinstance(value, FunctionType) and (value.__closure__ or value.__defaults__ or value.__kwdefaults__):
        defaults = tuple(map(rebind, value.__defaults__ or ()))
        closure = tuple(_rebound_cell(cell, rebind) for cell in value.__closure__ or ())
        function = FunctionType(value.__code__, value.__globals__, value.__name__, defaults, closure)
        function.__kwdefaults__ = {key: rebind(part) for key, part in (value.__kwdefaults__ or {}).items()}
        vars(function).update(vars(value))
        return function
    return value


def _rebound_cell(cell: CellType, rebind: Callable[[Any], Any]) -> CellType:
    try:
        contents = cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return cell
    rebound = rebind(contents)
    return cell if rebound is contents else CellType(rebound)


def _allow_pickling(layer: nn.Module, copies: dict[int, Any]) -> None:
    """Give a parametrized layer a twin of its class that lacks torch's ban on pickling.

    torch makes that class at run time, where plain pickle cannot find it. Workers use cloudpickle, which can.
    """
    cls = type(layer)
    members = {name: _rebound(member, copies) for name, member in vars(cls).items() if name != "__getstate__"}
    layer.__class__ = type(cls.__name__, cls.__bases__, members)


def has_hooks(layer: nn.Module) -> bool:
    """Return whether the layer itself, or one of its own parameters, has a hook of any kind."""
    # If torch ever keeps them elsewhere, assume that there are some: that only turns speed-ups off.
    return any(getattr(layer, kind, True) for kind in _FORWARD_HOOKS) or has_gradient_hooks(layer)


def has_gradient_hooks(layer: nn.Module) -> bool:
    """Return whether the layer itself, or one of its own parameters, has a hook on the backward pass."""
    on_parameters = any(any(_tensor_hooks(parameter)) for parameter in layer.parameters(recurse=False))
    return on_parameters or any(getattr(layer, kind, True) for kind in _BACKWARD_HOOKS)


def is_stock(model: nn.Module) -> bool:
    """Return whether the model is made of stock layers alone, and so runs none of a user's code."""
    return all(
        _is_stock_class(type(layer)) and not has_hooks(layer) and "forward" not in vars(layer)
        for layer in model.modules()
    )


def _is_stock_class(layer_class: type[nn.Module]) -> bool:
    """Accept torch's layers, and those of flkit's that declare that they keep no state and treat each row alone."""
    return layer_class.__module__.startswith("torch.nn.modules.") or "_flkit_stock" in vars(layer_class)


def is_rowwise(model: nn.Module, *, train: bool) -> bool:
    """Return whether the model's output for a row is known not to depend on the rest of the batch."""
    return is_stock(model) and not any(_mixes_rows(layer, train) for layer in model.modules())


def _mixes_rows(layer: nn.Module, train: bool) -> bool:
    if isinstance(layer, _BATCH_NORMS + _INSTANCE_NORMS):
        return train or not layer.track_running_stats
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return layer.scale_grad_by_freq
    # Layers such as Flatten and Softmax name the axis along which they work.
    axis = getattr(layer, "start_dim", getattr(layer, "dim", 1))
    return isinstance(layer, nn.RNNBase | nn.MultiheadAttention) or axis not in (1, -1)
