"""The adapter through which a study checks, times and executes horizontal runs."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from ...datasets.images.builtin import BUILT_IN
from ...shared.arrays import Array
from ...shared.cache import Cache
from ...shared.errors import InputError
from ...shared.options import expanded
from ...shared.storage.run_folder import Json, RunFolder
from ...shared.study.adapter import SCRATCH, CellSpec, CostEstimate, RunAdapter
from ...shared.study.cells import cell_name
from ...shared.training.plan import ExecutionPlan
from ...shared.user_code import with_absolute_path
from ..experiment import Experiment
from ..format_2 import study_run_names
from ..records.checkpoints import CHECKPOINT, CannotResumeError
from ..records.prefixes import Prefixes, Scenario
from ..runner import run_experiment
from ..spec import Spec
from .cost import estimate_cost
from .course.grid import require_layout
from .failures.settings import require_pairs
from .records import EXPLORATION, FAILURE_ANALYSES


class HorizontalAdapter(RunAdapter):
    """Horizontal runs in a study. They share their data and models, and any first rounds that they have in common."""

    kind = "horizontal"
    spec = Spec
    analyses = ("course", "stopping", *FAILURE_ANALYSES)
    can_tune = True

    def __init__(self, out: str | Path | None = None) -> None:
        """`out` is the study's folder, if the user gave one. Runs that it holds in format 2 keep their names."""
        self._format_2_runs = study_run_names(out)
        self._cache = Cache()
        # The scenarios of each family, in the order of their cells. The inner dictionary serves as an ordered set.
        self._scenarios: dict[str, dict[Scenario, None]] = {}

    def resolve_paths(self, options: Json, folder: Path) -> Json:
        resolved = dict(options)
        for name, value in options.items():
            if name == "dataset" and isinstance(value, list | tuple):
                resolved[name] = [str(folder / expanded(str(table))) for table in value]
            elif not isinstance(value, str) or not value:
                continue
            elif name in ("model", "strategy"):
                resolved[name] = with_absolute_path(value, folder)
            elif name in ("counts", "data_dir"):
                resolved[name] = str(folder / expanded(value))
            elif name == "dataset" and value not in BUILT_IN:
                path = folder / expanded(value)
                resolved[name] = str(path) if path.exists() else value  # It may be a misspelt built-in set.
        return resolved

    def identify(self, spec: Spec) -> tuple[str, Json]:
        if spec.engine == "flower":
            raise InputError("A study runs on the local engine. Leave out --engine; --ray spreads it over a cluster.")
        experiment = self._prepare(spec)
        identity = experiment.identity()
        scenario = Scenario.of(experiment)
        self._scenarios.setdefault(scenario.family, {})[scenario] = None
        alpha = f"-alpha-{identity['alpha']:g}" if "alpha" in identity else ""
        label = f"{spec.strategy_name}{alpha}-seed-{spec.seed}"
        return label, experiment.identity_in_study(label, self._format_2_runs)

    def expand(self, options: Json, build_spec: Callable[[Json], Spec]) -> list[tuple[Json, Json]]:
        """Expand `available = "each:WINDOW"` into one cell per client, however many clients the data has."""
        who, _, window = str(options.get("available")).partition(":")
        if who != "each":
            return [({}, options)]
        clients = len(self._prepare(build_spec(options | {"available": None})).clients)
        return [({"participant": client}, options | {"available": f"{client}:{window}"}) for client in range(clients)]

    def check_layout(self, analysis: str, cells: list[CellSpec]) -> None:
        if analysis in ("course", "stopping", *FAILURE_ANALYSES):
            self._require_classes(analysis, cells)
        if analysis == "course":
            require_layout(cells)
        elif analysis in FAILURE_ANALYSES:
            require_pairs(cells)

    def usable(self, analysis: str, cells: list[CellSpec]) -> list[bool]:
        """For the risk table, keep only the seeds that have the first seed's partition.

        In another partition, the same number means another participant.
        """
        if analysis != "risk":
            return super().usable(analysis, cells)
        first_counts: dict[str, Array] = {}
        usable = []
        for part, labels, spec in cells:
            counts = self._prepare(spec).counts
            usable.append(np.array_equal(counts, first_counts.setdefault(cell_name(part, labels), counts)))
        return usable

    def estimate_cost(self, spec: Spec) -> CostEstimate:
        experiment = self._prepare(spec)
        scenario = Scenario.of(experiment)
        earlier = takewhile(lambda other: other != scenario, self._scenarios[scenario.family])
        reused_rounds = max(map(scenario.common, earlier), default=0)
        return replace(estimate_cost(experiment, reused_rounds, self._cache), prefix_group=scenario.family)

    def allows_bf16(self, spec: Spec) -> bool:
        return spec.precision != "fp32"

    def prefers_bf16(self, spec: Spec) -> bool:
        return self._planned_here(spec).network.plan.precision == "bf16"

    def write_report_data(self, spec: Spec, analysis: str, folder: Path) -> None:
        if analysis == "course":
            from ...datasets.exploration import record

            record(spec, self._prepare(spec).data, folder / EXPLORATION)

    def execute(self, spec: Spec, precision: str) -> None:
        assert spec.out is not None
        experiment = self._in_precision(spec, precision)
        folder = RunFolder(spec.out)
        try:
            run_experiment(experiment, "", self._prefixes(experiment, spec.out.parent.with_name(SCRATCH)))
        except CannotResumeError:
            folder.remove(CHECKPOINT)
            run_experiment(self._in_precision(spec, precision), "", Prefixes())
        folder.remove(CHECKPOINT)  # It is most of a run's size, and a study never extends a run.

    def _require_classes(self, analysis: str, cells: list[CellSpec]) -> None:
        for _, _, spec in cells:
            task = self._prepare(spec).task
            if not task.classes:
                raise InputError(
                    f"The {analysis} analysis compares accuracies, and the task is {task.kind}. Use a study file "
                    "without an analysis, whose report serves every task."
                )

    def _prepare(self, spec: Spec) -> Experiment:
        """Load a run. If it is to execute on a cluster, its plan is a placeholder that any machine can make."""
        if not self.on_cluster:
            return Experiment.prepare(spec, self._cache)
        experiment = Experiment.prepare(spec.model_copy(update={"device": "cpu", "precision": "fp32"}), self._cache)
        requested = {"device": spec.device, "precision": spec.precision}
        return replace(experiment, spec=experiment.spec.model_copy(update=requested))

    def _planned_here(self, spec: Spec) -> Experiment:
        """Load a run, with the plan that it would choose by itself on the machine that calls this."""
        experiment = self._prepare(spec)
        return self._replanned(experiment, spec.precision) if self.on_cluster else experiment

    def _in_precision(self, spec: Spec, precision: str) -> Experiment:
        """Load a run, with a plan in the study's precision."""
        experiment = self._planned_here(spec)
        if experiment.network.plan.precision == precision:
            return experiment
        experiment = self._replanned(experiment, precision)
        plan = experiment.network.plan
        if plan.precision != precision:
            raise InputError(
                f"The study's other runs train in {precision}, and this model cannot. {plan.dropped['precision']} "
                "Pass --precision fp32, with a new --out if you gave one."
            )
        if precision == "fp32":
            plan = replace(plan, dropped=plan.dropped | {"precision": "The other runs of its study train in fp32."})
        return _with_plan(experiment, plan)

    def _replanned(self, experiment: Experiment, precision: str) -> Experiment:
        """Plan a run anew for this machine. Planning takes trial steps, so runs that share a model share its plan."""
        spec = experiment.spec
        key = ("plan", experiment.data.fingerprint, spec.model, spec.seed, spec.batch_size, spec.device, precision)
        plan = self._cache(key, lambda: experiment.replan(device=spec.device, precision=precision).network.plan)
        return _with_plan(experiment, plan)

    def _prefixes(self, experiment: Experiment, scratch: Path) -> Prefixes:
        """Return where to keep the state after each round at which another run of the study parts from this one."""
        scenario = Scenario.of(experiment)
        others = [other for other in self._scenarios[scenario.family] if other != scenario]
        rounds_in_common = {scenario.common(other) for other in others} - {0}
        return Prefixes({rounds: scratch / scenario.name(rounds) for rounds in rounds_in_common})


def _with_plan(experiment: Experiment, plan: ExecutionPlan) -> Experiment:
    return replace(experiment, network=replace(experiment.network, plan=plan))
