"""A training step that is recorded once and then replayed, without Python's modules or autograd.

On CUDA the record is a CUDA graph, and on a CPU a list of the step's operators. Either reads and writes the very
tensors that the step did, so whatever changes between steps must be the batch, or be changed in place.
"""

from collections.abc import Callable, Hashable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from ...errors import describe
from . import enabled

Step = Callable[[Tensor], Tensor]
_MAX_RECORDS = 256


class RecordedSteps:
    """Runs steps, and replays one whose key it has met before. A key must cover all that its step depends on."""

    def __init__(self) -> None:
        self._replays: dict[Hashable, Step] = {}
        self._seen: set[Hashable] = set()

    def __call__(self, key: Hashable, step: Step, batch: Tensor) -> Tensor:
        if key in self._replays:
            return self._replays[key](batch)
        # Capturing a CUDA graph is expensive, so it waits for a step that comes a second time.
        too_early = batch.is_cuda and key not in self._seen
        if too_early or len(self._replays) == _MAX_RECORDS or not enabled() or missing_support(batch.device.type):
            self._seen.add(key)
            return step(batch)
        result, replay = _capture_graph(step, batch, self._graph_pool) if batch.is_cuda else record(step, batch)
        self._replays[key] = replay
        return result

    @cached_property
    def _graph_pool(self) -> Any:
        """The graphs can share memory, since they run in turn, end together, and each result is copied at once."""
        return torch.cuda.graph_pool_handle()


@cache
def missing_support(device: str) -> str | None:
    """Return why this version of torch cannot record steps, or None if it can. Recording uses its private parts."""
    try:
        if device == "cuda":
            torch._C._cuda_clearCublasWorkspaces()
        else:
            _, replay = record(lambda batch: (batch + 1).mul_(2), torch.zeros(1))
            replay(torch.ones(1))
    except Exception as error:
        return f"PyTorch {torch.__version__} lacks something that recording needs. {describe(error)}"
    return None


def record(step: Step, batch: Tensor) -> tuple[Tensor, Step]:
    """Take a step on the CPU. Return its result, and a function that repeats it on another batch of that shape."""
    from .recorder import OperatorRecorder  # Imported late, so that flkit works where that import fails.

    batch = batch.clone()
    recorder = OperatorRecorder(batch)
    with recorder:
        result = step(batch)
    return result, recorder.compile(result)


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture_graph(step: Step, batch: Tensor, pool: Any) -> tuple[Tensor, Step]:
    """Do on CUDA what `record` does on the CPU."""
    static_batch = batch.clone()
    graph = torch.cuda.CUDAGraph()
    stream = _capture_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        result = step(static_batch)  # Also the warm-up that a capture needs. The capture itself computes nothing.
        # cuBLAS's workspace must lie in the graphs' pool, or the first graph to go would free it under the others.
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.graph(graph, pool, stream):
            static_output = step(static_batch)
        torch._C._cuda_clearCublasWorkspaces()

    def replay(batch: Tensor) -> Tensor:
        static_batch.copy_(batch)
        graph.replay()
        return static_output.clone()

    return result, replay
