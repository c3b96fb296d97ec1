"""A trainer's jobs on several cores."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain

from torch import nn

from ..parallel.workers import available_cores, worker_pool
from .jobs import Execute, Job, JobFailure, JobResult, Samples
from .lockstep import Member
from .loop import Trainer
from .plan import ExecutionPlan


@contextmanager
def spread(
    model: nn.Module, samples: Samples, plan: ExecutionPlan, *, workers: int | None, most_jobs: int, name: str = ""
) -> Iterator[Execute]:
    """The outcomes are those that one trainer gives by itself. Runs in lockstep share one, by their model's `name`."""
    if isinstance(member := threading.current_thread(), Member):
        yield member.share((name, id(samples.x), plan), lambda: Trainer(model, samples, plan))
        return
    trainer = Trainer(model, samples, plan)
    workers = 1 if plan.device == "cuda" else workers or available_cores()
    with worker_pool(partial(_work, trainer), workers=workers, most_tasks=most_jobs) as run:

        def execute(jobs: Sequence[Job]) -> list[JobResult | JobFailure]:
            groups = trainer.groups(jobs)
            costs = [sum(jobs[index].cost for index in group) for group in groups]
            bundles = [[groups[place] for place in bundle] for bundle in _bundle(costs, workers)]
            done = run([[jobs[index] for index in group] for group in bundle] for bundle in bundles)
            outcomes = dict(zip(chain(*chain(*bundles)), chain(*done), strict=True))
            return [outcomes[index] for index in range(len(jobs))]

        yield execute


def _work(trainer: Trainer, groups: list[list[Job]]) -> list[JobResult | JobFailure]:
    return [outcome for group in groups for outcome in trainer.together(group)]


def _bundle(costs: list[int], workers: int) -> list[list[int]]:
    """Groups by number, largest first so that workers finish together. Small ones share a message, and its weights."""
    bundles: list[list[int]] = []
    enough = sum(costs) / (16 * workers)
    room = 0.0
    for index in sorted(range(len(costs)), key=lambda i: -costs[i]):
        if room <= 0:
            bundles.append([])
            room = enough
        bundles[-1].append(index)
        room -= costs[index]
    return bundles
