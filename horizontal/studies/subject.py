"""Horizontal runs as the subject of a study."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from ...datasets.images.builtin import BUILT_IN
from ...shared.arrays import nbytes
from ...shared.cache import Cache
from ...shared.errors import InputError
from ...shared.options import RunOptions, expanded
from ...shared.storage.run_folder import Json, RunFolder
from ...shared.study.subject import SCRATCH, Effort
from ...shared.training import modules
from ...shared.training.jobs import Job
from ...shared.training.loop import Trainer
from ...shared.training.stopping import StoppingRule
from ...shared.user_code import anchored
from ..experiment import Experiment
from ..format_2 import study_run_names
from ..records.checkpoints import CHECKPOINT, CannotResumeError
from ..records.prefixes import Prefixes, Scenario
from ..runner import run_experiment
from ..spec import Spec
from . import EXPLORATION
from .failures.settings import require_pairs
from .grid import require_layout

_TYPICAL_ROUNDS = 20  # Of a run that can stop early.
_TIMED_ROWS = 512
_SECONDS_A_CLIENT = 1e-3
_SECONDS_A_BYTE = 2e-9  # Roughly, to hand out a job and to aggregate its update.


class HorizontalRuns:
    kind = "horizontal"
    can_tune = True
    spec: type[RunOptions] = Spec
    analyses: tuple[str, ...] = ("course", "stopping", "failures", "risk")

    def __init__(self, out: str | Path | None = None) -> None:
        self._format_2_runs = study_run_names(out)
        self._cache = Cache()
        self._families: dict[str, dict[Scenario, None]] = {}

    def locate(self, options: Json, folder: Path) -> Json:
        text = {name: value for name, value in options.items() if isinstance(value, str) and value}
        paths = {n: str(folder / expanded(text[n])) for n in ("dataset", "counts", "data_dir") if n in text}
        if "dataset" in paths and (text["dataset"] in BUILT_IN or not Path(paths["dataset"]).exists()):
            del paths["dataset"]
        if isinstance(tables := options.get("dataset"), list | tuple):
            options = options | {"dataset": [str(folder / expanded(str(table))) for table in tables]}
        return options | paths | {name: anchored(text[name], folder) for name in ("model", "strategy") if name in text}

    def identify(self, spec: Spec) -> tuple[str, Json]:
        if spec.engine != "local":
            raise InputError("A study runs on the local engine. Leave out --engine; --ray spreads it over a cluster.")
        experiment = Experiment.prepare(spec, self._cache)
        identity = experiment.identity()
        scenario = Scenario.of(experiment)
        self._families.setdefault(scenario.family, {})[scenario] = None
        alpha = f"-alpha-{identity['alpha']:g}" if "alpha" in identity else ""
        label = f"{spec.strategy_name}{alpha}-seed-{spec.seed}"
        return label, experiment.identity_in_study(label, self._format_2_runs)

    def check(self, analysis: str, cells: list[tuple[str, Json, Spec]]) -> None:
        if analysis == "course":
            require_layout(cells)
        elif analysis in ("failures", "risk"):
            require_pairs(cells)

    def unfold(self, options: Json, build: Callable[[Json], Spec]) -> list[tuple[Json, Json]]:
        """`available = "each:WINDOW"` stands for a cell a client, however many the data has."""
        who, _, window = str(options.get("available")).partition(":")
        if who != "each":
            return [({}, options)]
        clients = len(Experiment.prepare(build(options | {"available": None}), self._cache).clients)
        return [({"participant": n}, options | {"available": f"{n}:{window}"}) for n in range(clients)]

    def effort(self, spec: Spec) -> Effort:
        experiment = Experiment.prepare(spec, self._cache)
        config = experiment.train_config
        rows = experiment.data.rows
        key = ("pace", experiment.data.shape, experiment.network.name, experiment.network.plan, spec.batch_size)
        training, scoring = self._cache(key, lambda: _seconds_a_row(experiment))
        cohort = experiment.attendance.cohort_size(len(experiment.clients))
        rounds = min(spec.rounds, _TYPICAL_ROUNDS) if spec.stopping.can_stop else spec.rounds
        costs = [Job({}, client.rows["train"], config).cost for client in experiment.clients]
        sampled = range(1, rounds + 1, 1 + rounds // _TYPICAL_ROUNDS)
        trained = cohort / len(costs) * fmean(sum(costs[c] for c in experiment.attendance(r)) for r in sampled)
        passes = spec.shapley * min(2**cohort, spec.coalitions * cohort)
        handling = cohort * (_SECONDS_A_CLIENT + _SECONDS_A_BYTE * nbytes(experiment.initial_weights))
        held = sum(len(client.rows["validation"]) for client in experiment.clients)
        scored = held + passes * (len(rows["test"]) if spec.shapley_rows == "test" else held)
        a_round = trained * training + scored * scoring + handling
        scenario = Scenario.of(experiment)
        earlier = takewhile(lambda other: other != scenario, self._families[scenario.family])
        own = max(rounds - max(map(scenario.common, earlier), default=0), 0)
        testing = (1 + cohort * (spec.strategy == "local")) * len(rows["test"]) * scoring
        guessed = spec.stopping.can_stop or config.stopping.can_stop
        seconds = (own * a_round + testing) / (rounds + 1)
        return Effort(rounds + 1, seconds, guessed, scenario.family, experiment.network.plan.across_runs)

    def write_report_data(self, spec: Spec, analysis: str, folder: Path) -> None:
        if analysis == "course":
            from ...datasets.exploration import record

            record(spec, Experiment.prepare(spec, self._cache).data, folder / EXPLORATION)

    def execute(self, spec: Spec) -> None:
        assert spec.out is not None
        experiment = Experiment.prepare(spec, self._cache)
        folder = RunFolder(spec.out)
        scenario = Scenario.of(experiment)
        scratch = spec.out.parent.with_name(SCRATCH)
        forks = {scenario.common(other) for other in self._families[scenario.family] if other != scenario} - {0}
        try:
            run_experiment(experiment, "", Prefixes({round_: scratch / scenario.name(round_) for round_ in forks}))
        except CannotResumeError:
            folder.remove(CHECKPOINT)
            run_experiment(Experiment.prepare(spec, self._cache), "", Prefixes())
        folder.remove(CHECKPOINT)  # Most of a run's size, and a study never extends one.


def _seconds_a_row(experiment: Experiment) -> tuple[float, float]:
    """In training and in scoring. The first of each pair of timings warms the kernels up."""
    trainer = Trainer(experiment.model, experiment.samples, experiment.network.plan)
    config = replace(experiment.train_config, epochs=1, max_steps=None, stopping=StoppingRule())
    weights = modules.to_arrays(modules.tensors(experiment.model))
    rows = experiment.data.rows["train"]
    rows = rows[: max(_TIMED_ROWS, config.batch_size)]

    def timed(job: Job) -> float:
        began = time.perf_counter()
        trainer([job])
        return (time.perf_counter() - began) / len(rows)

    training, scoring = (min(timed(job) for _ in range(2)) for job in (Job(weights, rows, config), Job(weights, rows)))
    return training, scoring
