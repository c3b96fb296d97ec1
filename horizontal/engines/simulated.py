"""Starting a simulation, in which this process has all the data."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...shared.arrays import Weights
from ...shared.errors import FlkitError
from ...shared.tasks.metrics import MetricSums, pooled
from ...shared.training.jobs import Job, JobFailure
from ...shared.training.parallel import Stream, spread
from ...shared.training.plan import ExecutionPlan
from ..availability.observer import Observer
from ..experiment import Experiment
from . import Work
from .local import LocalFederation

_ROWS_PER_JOB = 1024


def simulate(experiment: Experiment, plan: ExecutionPlan, work: Work) -> None:
    """Start the workers, or Flower's simulation engine, and do the run's `work` on them."""
    clients = experiment.clients
    runner = experiment.client_runner(plan)
    on_flower = experiment.spec.engine == "flower"
    with spread(
        experiment.model,
        experiment.samples,
        plan,
        workers=1 if on_flower else experiment.spec.workers,
        most_jobs=len(clients),
        name=experiment.network.name,
        handler=runner.handle,
    ) as stream:
        local = LocalFederation(clients, experiment.attendance, runner, stream)
        observer = Observer(local, len(clients))
        scorer = partial(_score_centrally, experiment, stream)
        if on_flower:
            from .flower import run_on_flower

            run_on_flower(experiment, runner, lambda federation: work(federation, observer, scorer))
        else:
            work(local, observer, scorer)


def _score_centrally(
    experiment: Experiment, stream: Stream, models: Sequence[Weights], split: str, clients: list[int] | None = None
) -> list[MetricSums]:
    """Score in pieces of a fixed size, so that all workers help and the sums do not depend on their number."""
    rows = experiment.data.rows[split]
    if clients is not None:
        rows = np.concatenate([experiment.clients[client].rows[split] for client in clients])
    pieces = [rows[start : start + _ROWS_PER_JOB] for start in range(0, len(rows), _ROWS_PER_JOB)]
    if experiment.task.compares_rows:  # Each client's rows are then scored together, and with no other's.
        chosen = experiment.clients if clients is None else [experiment.clients[client] for client in clients]
        pieces = [client.rows[split] for client in chosen]
    sums = []
    for result in stream(Job(weights, piece) for weights in models for piece in pieces):
        if isinstance(result, JobFailure):
            raise FlkitError(f"Scoring the {split} rows failed. {result.reason}")
        sums.append(result.sums)
    n_classes = experiment.task.n_counted_classes
    return [pooled(sums[start : start + len(pieces)], n_classes) for start in range(0, len(sums), len(pieces))]
