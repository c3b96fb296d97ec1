"""Where a study's runs go: to processes here, to one GPU together, or to a Ray cluster that need share no disk."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..cache import Cache
from ..errors import DivergedError, FlkitError, describe
from ..options import RunOptions
from ..parallel.cluster import joined_cluster, settle_worker
from ..parallel.workers import ProcessPool, available_cores
from ..storage.run_folder import MANIFEST, SUMMARY, RunFolder
from ..training.lockstep import Lockstep
from .status import FAILURE
from .subject import Subject

_RETRIES = 3
_RUNS_A_GPU = 16  # It takes the clients of many runs to fill one.


class _Local:
    start: Callable[[str, Callable[[], None]], None]

    def __init__(self, subject: Subject, cores: int) -> None:
        super().__init__()
        self._subject = subject
        self.cores = cores

    def take(self, run: str, spec: RunOptions, files: RunFolder) -> None:
        self.start(run, partial(_attempt, self._subject, spec, files))


class Here(_Local, ProcessPool):
    """A process a run."""


class InStep(_Local, Lockstep):
    """All runs in this process."""


class OnRay:
    """The subject goes once to each node, with the data that it has loaded. A run's folder goes there and back."""

    def __init__(self, ray: Any, subject: Subject) -> None:
        ray.util.register_serializer(Cache, serializer=Cache.contents, deserializer=Cache)
        self._ray = ray
        self._subject = ray.put(subject)
        self._task = ray.remote(max_retries=_RETRIES)(_attempt_there)
        self._going = dict[str, tuple[Any, RunFolder]]()

    @property
    def cores(self) -> int:
        return max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    @property
    def names(self) -> set[str]:
        return set(self._going)

    def take(self, run: str, spec: RunOptions, files: RunFolder) -> None:
        gpus = int(torch.cuda.is_available() and getattr(spec, "device", "cpu") != "cpu")
        self._going[run] = self._task.options(num_gpus=gpus).remote(self._subject, spec, _packed(files)), files

    def wait(self, seconds: float) -> list[str]:
        ready = self._ray.wait([future for future, _ in self._going.values()], timeout=seconds)[0]
        ended = [run for run, (future, _) in self._going.items() if future in ready]
        for future, files in map(self._going.pop, ended):
            try:
                _unpack(self._ray.get(future), files)
            except self._ray.exceptions.RayError as error:
                cause = describe(getattr(error, "cause", error))
                fail(files, f"Ray could not run it. Every node needs this flkit, and enough memory. {cause}")
        return ended


Hands = Here | InStep | OnRay


@contextmanager
def hired(subject: Subject, ray_address: str | None, say: Callable[[str], None], *, in_step: bool) -> Iterator[Hands]:
    if ray_address:
        with joined_cluster(ray_address) as ray:
            if not ray.cluster_resources().get("CPU"):
                say("The cluster has no CPUs now, and the runs will wait for some.")
            yield OnRay(ray, subject)
    else:
        with InStep(subject, _RUNS_A_GPU) if in_step else Here(subject, available_cores()) as crew:
            yield crew


def fail(files: RunFolder, message: str) -> None:
    files.write_json(FAILURE, {"status": "failed", "message": message})


def _attempt(subject: Subject, spec: RunOptions, files: RunFolder) -> None:
    """It leaves its outcome in the run's folder."""
    with suppress(FlkitError):  # A folder that takes no failure gives the parent the same error.
        try:
            subject.execute(spec)
        except DivergedError as error:
            files.write_json(SUMMARY, {"status": "diverged", "message": str(error)})
        except Exception as error:
            fail(files, str(error) if isinstance(error, FlkitError) else describe(error))


def _attempt_there(subject: Subject, spec: RunOptions, begun: dict[str, bytes]) -> dict[str, bytes]:
    settle_worker()
    with tempfile.TemporaryDirectory() as scratch:
        files = RunFolder(Path(scratch, "runs", "run"))
        _unpack(begun, files)
        _attempt(subject, spec.model_copy(update={"out": files.path, "workers": 1}), files)
        return _packed(files)


def _packed(files: RunFolder) -> dict[str, bytes]:
    names = (path.relative_to(files.path).as_posix() for path in files.path.rglob("[!.]*") if path.is_file())
    return {name: files.read(name) for name in names}


def _unpack(packed: dict[str, bytes], files: RunFolder) -> None:
    """In an order that leaves a sound folder wherever it is cut off."""
    for name in sorted(packed, key=lambda name: (name != MANIFEST, name == SUMMARY, "/" not in name)):
        files.write(name, packed[name])
    files.remove(*_packed(files).keys() - packed.keys())
