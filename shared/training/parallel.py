"""Running a stream of jobs on several cores, with results in the order of the jobs."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

from torch import nn

from ..parallel.workers import available_cores, worker_pool
from . import modules
from .jobs import Execute, Job
from .lockstep import LockstepThread, run_together
from .loop import Trainer
from .plan import ExecutionPlan
from .sources import DataSource

# Jobs are taken from the stream a window at a time, so that memory does not grow with their number.
_WINDOW_BYTES = {"cpu": 2**26, "cuda": 2**30}
_SMALLEST_WINDOW = 2


@dataclass(frozen=True)
class Call:
    """Work that may need several jobs, one after another. A worker passes `argument` to the pool's handler.

    `cost` is about the number of rows that it goes through.
    """

    argument: Any
    cost: int


# Given a way to run jobs and a call's argument, it returns the call's result.
Handler = Callable[[Execute, Any], Any]
# Gives a `JobResult` or a `JobFailure` for each job, and the handler's result for each call, in their order.
Stream = Callable[[Iterable[Job | Call]], Iterator[Any]]
# The work of one message to a worker: calls, and groups of jobs that run as one.
_Bundle = list[Call | list[Job]]


@contextmanager
def spread(
    model: nn.Module,
    source: DataSource,
    plan: ExecutionPlan,
    *,
    workers: int | None,
    most_jobs: int,
    name: str = "",
    handler: Handler | None = None,
) -> Iterator[Stream]:
    """Start workers, and yield a function that streams work through them. Results do not depend on `workers`.

    Runs in lockstep that give the same `name` for their model share one trainer.
    """
    window = max(_WINDOW_BYTES[plan.device] // modules.weight_bytes(model), _SMALLEST_WINDOW)
    make_trainer = partial(Trainer, model, source, plan)
    thread = threading.current_thread()
    if isinstance(thread, LockstepThread):
        shared_trainer = thread.shared_trainer((name, source.sharing_key(), plan), make_trainer)
        yield partial(_stream_together, shared_trainer, handler, window)
        return
    trainer = make_trainer()
    if plan.device == "cuda":  # Each process on a GPU would hold a CUDA context and the data of its own.
        yield partial(_stream_together, trainer, handler, window)
        return
    workers = workers or available_cores()
    function = partial(_run_bundle, trainer, handler)
    with worker_pool(
        function,
        workers=workers,
        most_tasks=most_jobs,
        most_waiting=max(window, workers),
        frugal=trainer.is_frugal,
    ) as run:
        yield partial(_stream, trainer, run, workers, window)


def in_process(trainer: Trainer, handler: Handler) -> Stream:
    """Return a stream that does all its work in this process, one item at a time."""
    return partial(_stream, trainer, partial(map, partial(_run_bundle, trainer, handler)), 1, 1)


def _stream(
    trainer: Trainer,
    run: Callable[[Iterable[_Bundle]], Iterator[list[Any]]],
    workers: int,
    window: int,
    work: Iterable[Job | Call],
) -> Iterator[Any]:
    """Send the work to `run` in bundles, one window at a time, and yield the results in the work's own order."""
    sent_positions: deque[list[int]] = deque()

    def bundles() -> Iterator[_Bundle]:
        for number, items in enumerate(_windows(work, window)):
            for groups in _bundle(_groups(trainer, items), [item.cost for item in items], workers):
                sent_positions.append([number * window + index for index in chain(*groups)])
                yield [_as_work([items[index] for index in group]) for group in groups]

    finished: dict[int, Any] = {}
    due = 0
    for results in run(bundles()):
        finished.update(zip(sent_positions.popleft(), results, strict=True))
        results.clear()  # Whatever still refers to the list would keep these weights while the next are trained.
        while due in finished:
            yield finished.pop(due)
            due += 1


def _stream_together(
    trainer: Execute, handler: Handler | None, window: int, work: Iterable[Job | Call]
) -> Iterator[Any]:
    """Give the trainer as many jobs at once as a window holds, also those of calls, and yield the results in order."""

    def answer(call: Call, execute: Execute) -> Any:
        assert handler is not None
        return handler(execute, call.argument)

    for items in _windows(work, window):
        jobs = [item for item in items if isinstance(item, Job)]
        job_results = iter(trainer(jobs) if jobs else [])
        answers = iter(run_together(trainer, [partial(answer, item) for item in items if isinstance(item, Call)]))
        for item in items:
            yield next(job_results if isinstance(item, Job) else answers)


def _run_bundle(trainer: Trainer, handler: Handler | None, bundle: _Bundle) -> list[Any]:
    """Do one message's work, in a worker or in this process."""
    results: list[Any] = []
    for work in bundle:
        if isinstance(work, Call):
            assert handler is not None
            results.append(handler(trainer, work.argument))
        else:
            results += trainer.together(work)
    return results


def _windows(work: Iterable[Job | Call], size: int) -> Iterator[list[Job | Call]]:
    remaining = iter(work)
    while items := list(islice(remaining, size)):
        yield items


def _groups(trainer: Trainer, items: Sequence[Job | Call]) -> list[list[int]]:
    """Return the positions of the items that run as one. A call is always alone."""
    jobs = {index: item for index, item in enumerate(items) if isinstance(item, Job)}
    positions = list(jobs)
    job_groups = [[positions[place] for place in group] for group in trainer.groups(list(jobs.values()))]
    return job_groups + [[index] for index in range(len(items)) if index not in jobs]


def _as_work(group: list[Job | Call]) -> Call | list[Job]:
    return group[0] if isinstance(group[0], Call) else [job for job in group if isinstance(job, Job)]


def _bundle(groups: list[list[int]], costs: list[int], workers: int) -> list[list[list[int]]]:
    """Order the groups largest first, so that workers finish together. Small ones share a message, and its weights."""
    bundles: list[list[list[int]]] = []
    enough = sum(costs) / (16 * workers)
    room = 0.0
    for group in sorted(groups, key=lambda group: -sum(costs[index] for index in group)):
        if room <= 0:
            bundles.append([])
            room = enough
        bundles[-1].append(group)
        room -= sum(costs[index] for index in group)
    return bundles
