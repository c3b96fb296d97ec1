"""The engine of a simulation, where this process has all the data."""

from functools import partial

from ...shared.arrays import Weights
from ...shared.errors import FlkitError
from ...shared.metrics import Tally, pooled
from ...shared.plan import Plan
from ...shared.training import Crash, Execute, Job, Trainer, spread
from ..experiment import Experiment
from . import Work
from .local import LocalFederation
from .observer import Observer

_ROWS_A_JOB = 1024


def simulate(experiment: Experiment, plan: Plan, work: Work) -> None:
    clients, on_flower = experiment.clients, experiment.spec.engine == "flower"
    trainer = Trainer(experiment.model, experiment.samples, plan)
    with spread(trainer, workers=1 if on_flower else experiment.spec.workers, most_jobs=len(clients)) as run_jobs:
        local = LocalFederation(clients, experiment.attendance, run_jobs)
        observer, score_whole = Observer(local, len(clients)), partial(_score_whole, experiment, run_jobs)
        if on_flower:
            from .flower import run_on_flower

            run_on_flower(experiment, plan, lambda federation: work(federation, observer, score_whole))
        else:
            work(local, observer, score_whole)


def _score_whole(experiment: Experiment, run_jobs: Execute, weights: Weights, split: str) -> Tally:
    """In pieces of a fixed size, so that all workers help and the sums do not depend on their number."""
    rows, tallies = experiment.data.rows[split], []
    for outcome in run_jobs([Job(weights, rows[at : at + _ROWS_A_JOB]) for at in range(0, len(rows), _ROWS_A_JOB)]):
        if isinstance(outcome, Crash):
            raise FlkitError(f"Scoring the {split} rows failed. {outcome.reason}")
        tallies.append(outcome.tally)
    return pooled(tallies)
