"""Which jobs run as one. That follows from the jobs and the plan alone, so workers cannot change how a sum rounds."""

from collections.abc import Hashable, Iterator, Sequence

from .accel.stack import grouped, in_even_parts
from .jobs import Job
from .plan import ExecutionPlan

# On a CPU, fewer gain less from a stack than they lose by sharing a core.
_FEWEST = {"cpu": 16, "cuda": 2}
_MOST_ROWS = {"cpu": 1024, "cuda": 2**20}


def groups(jobs: Sequence[Job], plan: ExecutionPlan, *, rowwise: bool) -> list[list[int]]:
    """Jobs by number: stacks that train, stacks that score the same rows, and one model's scoring of many parts.

    The last needs a `rowwise` model, whose score of a row does not depend on the rest of its batch.
    """
    found = list[list[int]]()
    loose = list[int]()
    for alike in grouped(range(len(jobs)), lambda index: _stack_key(jobs[index])):
        if plan.stack > 1 and len(alike) >= _FEWEST[plan.device]:
            # By size, so that the copies that are still training stay side by side.
            alike.sort(key=lambda index: -jobs[index].cost)
            found += in_even_parts(alike, plan.stack)
        else:
            loose += alike
    for alike in grouped(sorted(loose), lambda i: id(jobs[i].weights) if rowwise and not jobs[i].config else -i):
        found += _filled(alike, [len(jobs[index].rows) for index in alike], _MOST_ROWS[plan.device])
    return found


def share_weights(jobs: Sequence[Job]) -> bool:
    return all(job.weights is jobs[0].weights for job in jobs)


def _stack_key(job: Job) -> Hashable:
    """Return what the jobs of one stack must have in common."""
    if job.custom or job.anchor:
        return id(job)
    return (job.config.batch_size, bool(job.correction), job.frozen) if job.config else id(job.rows)


def _filled(indices: list[int], sizes: list[int], most: int) -> Iterator[list[int]]:
    start = rows = 0
    for place, size in enumerate(sizes):
        if place > start and rows + size > most:
            yield indices[start:place]
            start = place
            rows = 0
        rows += size
    yield indices[start:]
