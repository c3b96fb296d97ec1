"""A training step recorded once and then replayed, without Python's modules or autograd.

On CUDA the record is a CUDA graph, and on a CPU a list of the step's operators. Either reads and writes the very
tensors that the step did, so whatever changes between steps must be the batch or be changed in place.
"""

import operator
from collections.abc import Callable, Hashable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Step = Callable[[Tensor], Tensor]
_MOST_RECORDS = 256
_BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class RecordedSteps:
    """Steps by a key that tells all that they depend on."""

    def __init__(self) -> None:
        self._steps = dict[Hashable, Step]()
        self._seen = set[Hashable]()

    def __call__(self, key: Hashable, step: Step, batch: Tensor) -> Tensor:
        if key in self._steps:
            return self._steps[key](batch)
        # A capture is dear, so it waits for a step that comes a second time.
        if len(self._steps) == _MOST_RECORDS or (batch.is_cuda and key not in self._seen):
            self._seen.add(key)
            return step(batch)
        result, self._steps[key] = _capture(step, batch, self._pool) if batch.is_cuda else record(step, batch)
        return result

    @cached_property
    def _pool(self) -> Any:
        """These graphs can share memory, since they run in turn, end together, and each result is copied at once."""
        return torch.cuda.graph_pool_handle()


def record(step: Step, batch: Tensor) -> tuple[Tensor, Step]:
    """Take the step once. Returns its result, and a way to take it again on another batch of that shape."""
    recorder = _Recorder(batch := batch.clone())
    with recorder:
        result = step(batch)
    return result, recorder.finish(result)


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture(step: Step, batch: Tensor, pool: Any) -> tuple[Tensor, Step]:
    held = batch.clone()
    graph = torch.cuda.CUDAGraph()
    stream = _capture_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        result = step(held)  # Also the warm-up that a capture needs. The capture itself computes nothing.
        # cuBLAS's workspace must lie in the graphs' pool, or the first graph to go would free it under the others.
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.graph(graph, pool, stream):
            output = step(held)
        torch._C._cuda_clearCublasWorkspaces()

    def again(batch: Tensor) -> Tensor:
        held.copy_(batch)
        graph.replay()
        return output.clone()

    return result, again


class _Made(NamedTuple):
    node: fx.Node
    dtype: torch.dtype
    geometry: tuple[Any, ...]


class _Recorder(TorchDispatchMode):
    """`make_fx` takes a second to import, and keeps every view. Here a chain of views is one, made where it is used."""

    def __init__(self, batch: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = fx.Graph()
        self._outside = list[object]()
        self._first = self._graph.placeholder("batch")
        self._made = {_storage(batch): _Made(self._first, batch.dtype, _geometry(batch))}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it.

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        given = arguments, keywords or {}
        tensors = [leaf for leaf in tree_leaves(given) if isinstance(leaf, Tensor)]
        if _BY_VALUES & set(function.tags):
            raise ValueError(f"what follows {function} depends on the data")
        result = function(*arguments, **given[1])
        results = list(enumerate(result)) if isinstance(result, list | tuple) else [(None, result)]
        known = set(map(_storage, tensors))
        new = [(place, one) for place, one in results if isinstance(one, Tensor) and _storage(one) not in known]
        if new or (function._schema.is_mutable and torch.Tag.inplace_view not in function.tags):
            nodes, named = tree_map_only(Tensor, self._node, given)
            node = self._graph.call_method("__call__", (self._fixed(function._op), *nodes), named)
            for place, one in new:
                own = node if place is None else self._graph.call_function(operator.getitem, (node, place))
                self._made[_storage(one)] = _Made(own, one.dtype, _geometry(one))
        return result

    def finish(self, result: Tensor) -> Step:
        self._graph.output(self._node(result))
        return torch.inference_mode()(partial(fx.GraphModule(nn.Module(), self._graph).forward, *self._outside))

    def _fixed(self, value: object) -> fx.Node:
        self._outside.append(value)
        with self._graph.inserting_before(self._first):
            return self._graph.placeholder(f"outside_{len(self._outside)}")

    def _node(self, tensor: Tensor) -> fx.Node:
        if _storage(tensor) not in self._made:
            return self._fixed(tensor.detach())
        node, dtype, geometry = self._made[_storage(tensor)]
        if dtype != tensor.dtype:
            whole = (tensor.untyped_storage().nbytes() // tensor.itemsize * tensor.itemsize // dtype.itemsize,), (1,), 0
            node = self._graph.call_method(
                "view", (self._graph.call_method("as_strided", (node, *whole)), tensor.dtype)
            )
        elif geometry == _geometry(tensor):
            return node
        return self._graph.call_method("as_strided", (node, *_geometry(tensor)))


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
