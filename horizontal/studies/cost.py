"""Estimating how long a horizontal run will take, from a few timed steps."""

import time
from dataclasses import replace
from statistics import fmean

from ...shared.arrays import nbytes
from ...shared.cache import Cache
from ...shared.study.adapter import CostEstimate
from ...shared.training import modules
from ...shared.training.jobs import Job
from ...shared.training.loop import Trainer
from ...shared.training.stopping import StoppingRule
from ..experiment import Experiment

_TYPICAL_ROUNDS = 20  # Of a run that can stop early.
_TIMED_ROWS = 512
# Rough costs of handing a client its job and aggregating its update.
_SECONDS_PER_CLIENT = 1e-3
_SECONDS_PER_BYTE = 2e-9


def estimate_cost(experiment: Experiment, reused_rounds: int, cache: Cache) -> CostEstimate:
    """Estimate the cost of a run that takes its first `reused_rounds` from another run."""
    spec = experiment.spec
    plan = experiment.network.plan
    key = ("seconds per row", experiment.data.shape, experiment.network.name, plan, spec.batch_size)
    training_seconds, scoring_seconds = cache(key, lambda: _seconds_per_row(experiment))
    cohort = experiment.attendance.cohort_size(len(experiment.clients))
    rounds = min(spec.rounds, _TYPICAL_ROUNDS) if spec.stopping.can_stop else spec.rounds

    round_seconds = (
        _rows_trained_per_round(experiment, cohort, rounds) * training_seconds
        + _rows_scored_per_round(experiment, cohort) * scoring_seconds
        + cohort * (_SECONDS_PER_CLIENT + _SECONDS_PER_BYTE * nbytes(experiment.initial_weights))
    )
    test_passes = 1 + cohort if spec.trains_alone else 1
    test_seconds = test_passes * len(experiment.data.rows["test"]) * scoring_seconds
    seconds = max(rounds - reused_rounds, 0) * round_seconds + test_seconds
    records = rounds + 1  # Round 0 scores the untrained model.
    return CostEstimate(
        records,
        seconds / records,
        can_stop_early=spec.stopping.can_stop or experiment.train_config.stopping.can_stop,
        uses_gpu=plan.device == "cuda",
        shares_stacks=plan.across_runs,
    )


def _rows_trained_per_round(experiment: Experiment, cohort: int, rounds: int) -> float:
    """Return the mean number of rows that go through a training step in a round, allowing for absences."""
    rows = [Job({}, client.rows["train"], experiment.train_config).cost for client in experiment.clients]
    sampled_rounds = range(1, rounds + 1, 1 + rounds // _TYPICAL_ROUNDS)
    rows_present = fmean(sum(rows[client] for client in experiment.attendance(round_)) for round_ in sampled_rounds)
    return cohort / len(rows) * rows_present


def _rows_scored_per_round(experiment: Experiment, cohort: int) -> int:
    """Return the number of rows that validation and any Shapley values score in a round."""
    spec = experiment.spec
    validation_rows = sum(len(client.rows["validation"]) for client in experiment.clients)
    if not spec.shapley:
        return validation_rows
    coalitions = min(1 << cohort, spec.coalitions * cohort)
    shapley_rows = len(experiment.data.rows["test"]) if spec.shapley_rows == "test" else validation_rows
    return validation_rows + coalitions * shapley_rows


def _seconds_per_row(experiment: Experiment) -> tuple[float, float]:
    """Time the training and the scoring of a row."""
    trainer = Trainer(experiment.model, experiment.samples, experiment.network.plan)
    config = replace(experiment.train_config, epochs=1, max_steps=None, stopping=StoppingRule())
    weights = modules.to_arrays(modules.tensors(experiment.model))
    rows = experiment.data.rows["train"][: max(_TIMED_ROWS, config.batch_size)]

    def time_job(job: Job) -> float:
        timings = []
        for _ in range(2):  # The first pass warms the kernels up.
            start_time = time.perf_counter()
            trainer([job])
            timings.append(time.perf_counter() - start_time)
        return min(timings) / len(rows)

    return time_job(Job(weights, rows, config)), time_job(Job(weights, rows))
