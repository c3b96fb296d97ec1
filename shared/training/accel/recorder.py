"""Recording the operators that a step runs on the CPU, as a graph that can run them again."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

_DATA_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Origin(NamedTuple):
    """The node that creates a storage, and how the tensor that it returns views that storage."""

    node: fx.Node
    dtype: torch.dtype
    geometry: tuple[Any, ...]


class OperatorRecorder(TorchDispatchMode):
    """A context in which every operator that computes something is added to a graph.

    torch's `make_fx` does much the same, but takes a second to import and keeps every view. Here a chain of views
    becomes one, which is made where it is used.
    """

    def __init__(self, batch: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = fx.Graph()
        self._constants: list[object] = []
        self._batch_node = self._graph.placeholder("batch")
        self._origins = {_storage(batch): _Origin(self._batch_node, batch.dtype, _geometry(batch))}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it.

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _DATA_DEPENDENT & set(function.tags):
            raise ValueError(f"what follows {function} depends on the data")
        kwargs = kwargs or {}
        result = function(*args, **kwargs)

        operands: list[Tensor] = []
        _map_tensors(operands.append, (args, kwargs))
        known = set(map(_storage, operands))
        outputs = list(enumerate(result)) if isinstance(result, list | tuple) else [(None, result)]
        created = [(index, one) for index, one in outputs if isinstance(one, Tensor) and _storage(one) not in known]
        writes_in_place = function._schema.is_mutable and torch.Tag.inplace_view not in function.tags
        if created or writes_in_place:
            arg_nodes, kwarg_nodes = _map_tensors(self._node_for, (args, kwargs))
            call = self._graph.call_method("__call__", (self._constant(function._op), *arg_nodes), kwarg_nodes)
            for index, tensor in created:
                node = call if index is None else self._graph.call_function(operator.getitem, (call, index))
                self._origins[_storage(tensor)] = _Origin(node, tensor.dtype, _geometry(tensor))
        return result

    def compile(self, result: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function that runs the recorded operators on a new batch, and gives the new value of `result`."""
        self._graph.output(self._node_for(result))
        forward = fx.GraphModule(nn.Module(), self._graph).forward
        return torch.inference_mode()(partial(forward, *self._constants))

    def _constant(self, value: object) -> fx.Node:
        """Return a node for an object that is the same in every replay, such as an operator or a weight."""
        self._constants.append(value)
        with self._graph.inserting_before(self._batch_node):
            return self._graph.placeholder(f"constant_{len(self._constants)}")

    def _node_for(self, tensor: Tensor) -> fx.Node:
        """Return a node that gives this tensor, as a view of the storage that it lies in."""
        origin = self._origins.get(_storage(tensor))
        if origin is None:
            return self._constant(tensor.detach())
        node = origin.node
        if origin.dtype != tensor.dtype:
            usable_bytes = tensor.untyped_storage().nbytes() // tensor.itemsize * tensor.itemsize
            flat = self._graph.call_method("as_strided", (node, (usable_bytes // origin.dtype.itemsize,), (1,), 0))
            node = self._graph.call_method("view", (flat, tensor.dtype))
        elif origin.geometry == _geometry(tensor):
            return node
        return self._graph.call_method("as_strided", (node, *_geometry(tensor)))


def _map_tensors(function: Callable[[Tensor], Any], nested: Any) -> Any:
    return map_aggregate(nested, lambda value: function(value) if isinstance(value, Tensor) else value)


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
