"""The engine of a simulation, where this process has all the data."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...shared.arrays import Weights
from ...shared.errors import FlkitError
from ...shared.tasks.metrics import MetricSums, pooled
from ...shared.training.jobs import Execute, Job, JobFailure
from ...shared.training.parallel import spread
from ...shared.training.plan import ExecutionPlan
from ..experiment import Experiment
from . import Work
from .local import LocalFederation
from .observer import Observer

_ROWS_A_JOB = 1024


def simulate(experiment: Experiment, plan: ExecutionPlan, work: Work) -> None:
    clients = experiment.clients
    on_flower = experiment.spec.engine == "flower"
    workers = 1 if on_flower else experiment.spec.workers
    model = experiment.model
    samples = experiment.samples
    name = experiment.network.name
    with spread(model, samples, plan, workers=workers, most_jobs=len(clients), name=name) as run_jobs:
        local = LocalFederation(clients, experiment.attendance, run_jobs)
        observer = Observer(local, len(clients))
        score_whole = partial(_score_whole, experiment, run_jobs)
        if on_flower:
            from .flower import run_on_flower

            run_on_flower(experiment, plan, lambda federation: work(federation, observer, score_whole))
        else:
            work(local, observer, score_whole)


def _score_whole(
    experiment: Experiment, run_jobs: Execute, models: Sequence[Weights], split: str, clients: list[int] | None = None
) -> list[MetricSums]:
    """In pieces of a fixed size, so that all workers help and the sums do not depend on their number."""
    rows = experiment.data.rows[split]
    if clients is not None:
        rows = np.concatenate([experiment.clients[client].rows[split] for client in clients])
    pieces = [rows[at : at + _ROWS_A_JOB] for at in range(0, len(rows), _ROWS_A_JOB)]
    tallies = []
    for outcome in run_jobs([Job(weights, piece) for weights in models for piece in pieces]):
        if isinstance(outcome, JobFailure):
            raise FlkitError(f"Scoring the {split} rows failed. {outcome.reason}")
        tallies.append(outcome.tally)
    return [pooled(tallies[at : at + len(pieces)]) for at in range(0, len(tallies), len(pieces))]
