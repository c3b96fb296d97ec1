"""The places where a study's runs execute: local processes, one process on a GPU, or a Ray cluster."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ..cache import Cache
from ..errors import DivergedError, FlkitError, describe
from ..options import RunOptions
from ..parallel.cluster import set_up_ray_worker
from ..parallel.workers import ProcessPool
from ..storage.run_folder import MANIFEST, SUMMARY, RunFolder
from ..training.lockstep import Lockstep
from .adapter import RunAdapter
from .outcomes import record_failure

_RAY_RETRIES = 3


class RunExecutor(Protocol):
    """Executes runs in the background. Each run leaves its outcome in its folder."""

    @property
    def capacity(self) -> int:
        """How many runs should execute at once, unless the user says otherwise."""

    @property
    def running(self) -> set[str]:
        """The names of the runs that were submitted and that `wait` has not yet returned."""

    def submit(self, run: str, spec: RunOptions, precision: str, folder: RunFolder) -> None:
        """Start or resume a run."""

    def wait(self, seconds: float) -> list[str]:
        """Return the runs that end within this time."""


class LocalExecutor:
    """Executes runs on this machine: in a process each, or in lockstep in this process."""

    def __init__(self, adapter: RunAdapter, pool: ProcessPool | Lockstep, capacity: int) -> None:
        self._adapter = adapter
        self._pool = pool
        self.capacity = capacity

    @property
    def running(self) -> set[str]:
        return self._pool.names

    def submit(self, run: str, spec: RunOptions, precision: str, folder: RunFolder) -> None:
        self._pool.start(run, partial(_execute, self._adapter, spec, precision, folder))

    def wait(self, seconds: float) -> list[str]:
        return self._pool.wait(seconds)


class RayExecutor:
    """Executes runs on a Ray cluster, whose nodes need share no disk with this machine.

    The adapter goes to each node once, with the data that it has loaded. A run's folder goes there and back.
    """

    def __init__(self, ray: Any, adapter: RunAdapter) -> None:
        ray.util.register_serializer(Cache, serializer=Cache.contents, deserializer=Cache)
        self._ray = ray
        self._adapter = ray.put(adapter)
        self._remote_execute = ray.remote(max_retries=_RAY_RETRIES)(_execute_on_node)
        self._tasks: dict[str, tuple[Any, RunFolder]] = {}

    @property
    def capacity(self) -> int:
        return max(self._count("CPU"), 1)

    @property
    def running(self) -> set[str]:
        return set(self._tasks)

    def warn_if_waiting(self, specs: list[RunOptions], say: Callable[[str], None]) -> None:
        """Say so if the cluster lacks what the runs need. It may yet scale up, so that is no error."""
        if not self._count("CPU"):
            say("The cluster has no CPUs now, and the runs will wait for some.")
        elif not self._count("GPU") and any(map(self._gpus_for, specs)):
            say("The cluster has no GPUs now, and the runs with --device cuda will wait for some.")

    def all_prefer_bf16(self, specs: list[RunOptions]) -> bool:
        """Ask a node of the kind on which the runs will execute."""
        ask = self._ray.remote(max_retries=_RAY_RETRIES)(_ask_on_node)
        try:
            return bool(
                self._ray.get(ask.options(num_gpus=max(map(self._gpus_for, specs))).remote(self._adapter, specs))
            )
        except self._ray.exceptions.RayError as error:
            raise FlkitError(_explain_ray_error("a trial step", error)) from None

    def submit(self, run: str, spec: RunOptions, precision: str, folder: RunFolder) -> None:
        task = self._remote_execute.options(num_gpus=self._gpus_for(spec))
        self._tasks[run] = task.remote(self._adapter, spec, precision, _pack(folder)), folder

    def wait(self, seconds: float) -> list[str]:
        ready, _ = self._ray.wait([future for future, _ in self._tasks.values()], timeout=seconds)
        ended = [run for run, (future, _) in self._tasks.items() if future in ready]
        for run in ended:
            future, folder = self._tasks.pop(run)
            try:
                _unpack(self._ray.get(future), folder)
            except self._ray.exceptions.RayError as error:
                record_failure(folder, _explain_ray_error("it", error))
        return ended

    def _count(self, resource: str) -> int:
        return int(self._ray.cluster_resources().get(resource, 0))

    def _gpus_for(self, spec: RunOptions) -> int:
        """Return how many GPUs to reserve for a run. That depends on the cluster, and never on this machine."""
        device = getattr(spec, "device", "cpu")
        return int(device == "cuda" or (device == "auto" and self._count("GPU") > 0))


def all_prefer_bf16(adapter: RunAdapter, specs: list[RunOptions]) -> bool:
    """Return whether every one of the runs would train in bf16 on the machine that calls this."""
    return all(map(adapter.prefers_bf16, specs))


def _explain_ray_error(task: str, error: Exception) -> str:
    cause = describe(getattr(error, "cause", error))
    return f"Ray could not run {task}. Every node needs this flkit, and enough memory. {cause}"


def _execute(adapter: RunAdapter, spec: RunOptions, precision: str, folder: RunFolder) -> None:
    """Execute a run, and record in its folder any way in which it goes wrong."""
    with suppress(FlkitError):  # If not even a failure can be written, the parent process meets the same error.
        try:
            adapter.execute(spec, precision)
        except DivergedError as error:
            folder.write_json(SUMMARY, {"status": "diverged", "message": str(error)})
        except FlkitError as error:
            record_failure(folder, str(error))
        except Exception as error:
            record_failure(folder, describe(error))


def _ask_on_node(adapter: RunAdapter, specs: list[RunOptions]) -> bool:
    set_up_ray_worker()
    return all_prefer_bf16(adapter, specs)


def _execute_on_node(
    adapter: RunAdapter, spec: RunOptions, precision: str, files: dict[str, bytes]
) -> dict[str, bytes]:
    """Execute a run in a temporary copy of its folder, and return that folder's files."""
    set_up_ray_worker()
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "runs", "run"))
        _unpack(files, folder)
        _execute(adapter, spec.model_copy(update={"out": folder.path, "workers": 1}), precision, folder)
        return _pack(folder)


def _pack(folder: RunFolder) -> dict[str, bytes]:
    """Read all files of a folder but the hidden ones, by their relative paths."""
    names = (path.relative_to(folder.path).as_posix() for path in folder.path.rglob("[!.]*") if path.is_file())
    return {name: folder.read(name) for name in names}


def _unpack(files: dict[str, bytes], folder: RunFolder) -> None:
    """Make the folder hold exactly these files.

    The order is manifest, records, checkpoint, summary, so that the folder is sound wherever this is interrupted.
    """
    for name in sorted(files, key=lambda name: (name != MANIFEST, name == SUMMARY, "/" not in name)):
        folder.write(name, files[name])
    folder.remove(*_pack(folder).keys() - files.keys())
