"""The data, model, strategy and clients of a run, loaded and checked before anything trains or is written."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from torch import nn

from ..datasets.dataset import Dataset
from ..datasets.loading import load_chosen
from ..datasets.partitioning.partitions import DATA_DEPENDENT_OPTIONS, rows_of_run
from ..datasets.spec import DataSpec, PartitionSpec
from ..shared.arrays import Array, Rows, Weights
from ..shared.cache import Cache
from ..shared.data_problems import DataProblem, require_no_problems
from ..shared.errors import InputError
from ..shared.options import FolderOptions, Options
from ..shared.storage.run_folder import Json, without_defaults
from ..shared.tasks.task import Task
from ..shared.training import modules
from ..shared.training.jobs import TrainConfig
from ..shared.training.optimizer import OptimizerConfig
from ..shared.training.plan import ExecutionPlan
from ..shared.training.planning import choose_plan
from ..shared.training.stopping import StoppingRule
from ..shared.user_code import with_absolute_path
from .availability.attendance import Attendance
from .availability.windows import by_client
from .factories import model_factory, strategy_factory
from .format_2 import Format2Run
from .identity import UserCode, added_option_defaults, run_identity
from .inputs import ScaledSamples, make_samples
from .models import loading as models
from .models.architectures import BY_DATA, TABULAR, suited
from .models.probing import layer_table, layers_in_order
from .models.tabular_training import starting_weights, training_defaults
from .participants import LOCAL_WEIGHTS, ClientRunner, Participant
from .spec import AFFECTS_NETWORK, DEFAULT_ROUNDS, Spec
from .strategies.loading import LoadedStrategy, load_strategy
from .task_options import check_task, with_selection
from .transforms import UpdatePipeline


@dataclass(frozen=True)
class Network:
    """The untrained model and how to execute it. `name` is the --model option, and `code` identifies a user's."""

    name: str
    model: nn.Module
    plan: ExecutionPlan
    code: UserCode | None


@dataclass(frozen=True)
class Experiment:
    """A run that is ready to start.

    Attributes:
        counts: Each client's training rows of each class.
        layers: The names of the model's layers that have parameters, in the order in which they run.
        initial_weights: The untrained values of the tensors that clients and the server share.
        strategy_code: What identifies the strategy, if it is a user's.
    """

    spec: Spec
    data: Dataset
    samples: ScaledSamples
    counts: Array
    network: Network
    layers: list[str]
    initial_weights: Weights
    strategy: LoadedStrategy
    strategy_code: UserCode | None
    clients: list[Participant]
    attendance: Attendance
    pipeline: UpdatePipeline = field(default_factory=UpdatePipeline, kw_only=True)

    @classmethod
    def prepare(cls, spec: Spec, cache: Cache | None = None) -> "Experiment":
        """Load what a simulation needs. The runs of a study share a `cache`, and so their data and networks."""
        cache = cache or Cache()
        if spec.model not in BY_DATA:
            model_factory(spec, cache)  # A wrong name is refused before any download.
        data = cache(("data", _cache_key(spec, DataSpec)), lambda: load_chosen(spec))
        require_no_problems(data.problems, ignore_checks=spec.ignore_checks)
        return cls.of_data(spec, data, cache)

    @classmethod
    def of_data(cls, spec: Spec, data: Dataset, cache: Cache | None = None) -> "Experiment":
        """Prepare a simulation on data that has been loaded."""
        cache = cache or Cache()
        spec = with_selection(with_model(spec, data, is_table=bool(data.table and not data.earlier_record)), data)
        samples, network = _network(spec, data, _cache_key(spec, DataSpec), cache)
        split = partial(rows_of_run, data, spec, pools_data=spec.pools_data)
        # A table of counts is a file, which the machines of a cluster lack.
        partition_key = ("partition", _cache_key(spec, PartitionSpec), spec.seed, spec.pools_data)
        client_rows = cache.anew(partition_key, split) if spec.counts else split()
        spec = spec.model_copy(update={name: getattr(client_rows.spec, name) for name in DATA_DEPENDENT_OPTIONS})
        # Only a simulation can score one client's model on everyone's rows.
        common = {f"common {name}": data.rows[name] for name in ("validation", "test")}
        rows = [own | common for own in client_rows.rows]
        return cls.assemble(spec, data, samples, client_rows.counts, network, rows, cache)

    @staticmethod
    def assemble(
        spec: Spec,
        data: Dataset,
        samples: ScaledSamples,
        counts: Array,
        network: Network,
        rows: list[dict[str, Rows]],
        cache: Cache,
    ) -> "Experiment":
        """Add the strategy, the clients and their schedule to the data and the network."""
        spec = _with_training_defaults(spec, samples.task, counts)
        factory, code = strategy_factory(spec, cache)
        layers = cache(("layers", network.name, data.shape), lambda: layers_in_order(network.model, data.shape))
        cohort = Attendance(len(rows), {}, quorum=spec.quorum, fraction=spec.fraction).cohort_size(len(rows))
        strategy = load_strategy(factory, spec.param, network.model, layers, seed=spec.seed, cohort=cohort)
        _check_strategy(spec, strategy, len(rows))
        check_task(spec, samples.task, strategy.client_half)
        # Nothing writes to these arrays, so they can share the untrained model's memory.
        weights = {name: one.detach().contiguous().numpy() for name, one in modules.tensors(network.model).items()}
        if spec.model == TABULAR:
            weights |= starting_weights(samples.task, counts.sum(axis=0))
        local_weights = {name: weights.pop(name) for name in sorted(strategy.local_weights)}
        clients = [Participant(own, {LOCAL_WEIGHTS: local_weights}) for own in rows]
        spec = _with_absolute_paths(spec, cache)
        attendance = _attendance(spec, len(rows), strategy)
        return Experiment(spec, data, samples, counts, network, layers, weights, strategy, code, clients, attendance)

    @property
    def model(self) -> nn.Module:
        return self.network.model

    @property
    def task(self) -> Task:
        return self.samples.task

    @property
    def problems(self) -> Sequence[DataProblem]:
        """What the checks found in the sites' tables. The user has chosen to go on with any that are grave."""
        return self.data.problems

    @property
    def selection_metric(self) -> str:
        """The metric whose validation score selects the round to report, and stops training early."""
        return self.spec.select_by or self.task.selection_metric

    @property
    def user_code(self) -> dict[str, UserCode]:
        """Whichever of the "model" and the "strategy" are the user's own."""
        code = {"model": self.network.code, "strategy": self.strategy_code}
        return {option: own for option, own in code.items() if own}

    @property
    def unverifiable(self) -> str | None:
        """Why the user's code cannot be shown to be the same as a stored run's, if so."""
        unread = ((option, own) for option, own in self.user_code.items() if not own.digest)
        return next((f"your {option} cannot be identified: {own.problem}" for option, own in unread), None)

    @property
    def train_config(self) -> TrainConfig:
        """How clients train. Those of a baseline keep their optimizer from round to round."""
        spec = self.spec
        return TrainConfig(
            OptimizerConfig(spec.optimizer, spec.lr, spec.momentum, spec.weight_decay, spec.adam_eps),
            spec.batch_size,
            spec.local_epochs,
            keep_optimizer=spec.is_baseline,
            max_steps=spec.local_steps,
            lr_decay=spec.lr_decay,
            stopping=StoppingRule(spec.client_patience, spec.client_min_delta, spec.client_threshold, spec.select_by),
        )

    def client_runner(self, plan: ExecutionPlan) -> ClientRunner:
        """Return the clients' side of the run, for the plan under which it was begun."""
        return ClientRunner.create(
            self.strategy.client_half,
            self.model,
            self.layers,
            self.samples,
            plan,
            self.train_config,
            seed=self.spec.seed,
            pipeline=self.pipeline,
        )

    def replan(self, *, device: str, precision: str) -> Self:
        """Return the same experiment with its plan chosen anew, for this machine and these settings."""
        plan = _plan(self.model, self.data, self.samples, self.spec.batch_size, device, precision)
        return replace(self, network=replace(self.network, plan=plan))

    def validation_class_counts(self) -> Array:
        """Return the number of validation rows of each class, over the server or all clients that score rounds."""
        rows = self.data.rows["validation"]
        if not self.spec.server_validates:
            rows = np.concatenate([client.rows["validation"] for client in self.clients])
        return self.task.counted_classes(np.bincount(self.data.y[rows], minlength=len(self.data.classes)))

    def identity(self) -> Json:
        """Return what makes two runs the same."""
        identity = run_identity(self.spec, self.data.fingerprint, self.counts, self.user_code)
        return identity | self.samples.scaling.identity(self.data.shape)

    def chosen_identity(self) -> Json:
        """Return the identity without the added options that are at their defaults. Folders are named after this."""
        return without_defaults(self.identity(), added_option_defaults(self.spec))

    def identity_in_study(self, label: str, format_2_runs: set[str]) -> Json:
        """Return the identity after which a study names this run. One of `format_2_runs` keeps the name that it has."""
        # A study never extends a run, so the rounds count too.
        additions = {"rounds": self.spec.rounds, "param": dict(sorted(self.spec.param.items()))}
        former = self.in_format_2()
        if former.is_in_study(label, additions, format_2_runs):
            return former.former_identity | additions
        return self.chosen_identity() | additions

    def in_format_2(self) -> Format2Run:
        """Return the means to recognize this run in a folder of format 2."""
        return Format2Run(self.chosen_identity(), self.network.name, self.model, self.data.shape, self.counts)

    def details(self) -> Json:
        """Return what the folder's manifest holds besides the identity."""
        return {
            "spec": self.spec.model_dump(),
            "plan": asdict(self.network.plan),
            "data": self.data.record(self.samples.scaling.to_json()),
            "layers": layer_table(self.model, self.data.shape),
            "counts": self.counts.tolist(),
            "code": {option: own.digest for option, own in self.user_code.items()},
        }


def with_model(spec: Spec, data: Dataset, *, is_table: bool) -> Spec:
    """Return the spec with the model's name filled in, where the data decides it.

    A folder that was begun before tables had a model of their own passes `is_table=False`, and goes on as it began.
    """
    if spec.model is None and is_table:
        return spec.model_copy(update={"model": TABULAR})
    if spec.model not in BY_DATA:
        return spec
    return spec.model_copy(update={"model": suited(data.shape, data.task.n_outputs, paper=bool(spec.model))})


def build_model(spec: Spec, data: Dataset, cache: Cache) -> tuple[nn.Module, UserCode | None]:
    """Return the untrained model and, if it is a user's, what identifies it."""
    factory, code = model_factory(spec, cache)
    model = models.build(factory, data.shape, data.task.n_outputs, spec.seed)
    if code:
        key = ("initial state", code.mark, data.shape, data.task.n_outputs, spec.seed)
        code = cache.pinned(key, partial(code.with_initial_state, model))
    return model, code


def _with_training_defaults(spec: Spec, task: Task, counts: Array) -> Spec:
    """Fill in the options that the user has left open, if the model is the one that has defaults of its own."""
    if spec.model != TABULAR:
        return spec
    given = {name: getattr(spec, name) for name in spec.model_fields_set}
    defaults = training_defaults(task, counts.mean(axis=0) if spec.trains_alone else counts.sum(axis=0), given)
    if spec.is_baseline and not spec.min_delta:
        # One site's few validation rows would stop it by chance, which would flatter the federation.
        defaults |= {"rounds": DEFAULT_ROUNDS, "patience": None}
    return spec.model_copy(update=defaults | given)


def _with_absolute_paths(spec: Spec, cache: Cache) -> Spec:
    """Return the spec with the files of a user's code named so that they are found from any working directory."""
    absolute = {}
    for option in ("model", "strategy"):
        reference = getattr(spec, option)
        if isinstance(reference, str):
            absolute[option] = cache(("path", reference), partial(with_absolute_path, reference))
    return spec.model_copy(update=absolute)


def _cache_key(spec: Spec, part: type[Options]) -> Hashable:
    """Return the values of all options that a part of the spec declares, so that a new one cannot be forgotten."""
    names = [name for name in part.model_fields if name not in FolderOptions.model_fields]
    return repr([getattr(spec, name) for name in names])


def _network(spec: Spec, data: Dataset, data_key: Hashable, cache: Cache) -> tuple[ScaledSamples, Network]:
    """Return the samples as the model sees them, and the untrained model with its plan."""

    def build() -> tuple[ScaledSamples, Network]:
        module, code = build_model(spec, data, cache)
        samples = make_samples(spec, data, module)
        plan = _plan(module, data, samples, spec.batch_size, spec.device, spec.precision)
        return samples, Network(spec.model_dump()["model"], module, plan, code)

    return cache(("network", data_key, _network_key(spec)), build)


def _network_key(spec: Spec) -> Hashable:
    """Return the seed, and the values of the options that the spec marks as affecting the network."""
    names = [name for name, option in Spec.model_fields.items() if AFFECTS_NETWORK in option.metadata]
    # A class or function counts as itself, since two of them can look the same.
    values = [getattr(spec, name) for name in names]
    return spec.seed, *(value if callable(value) else repr(value) for value in values)


def _plan(
    model: nn.Module, data: Dataset, samples: ScaledSamples, batch_size: int, device: str, precision: str
) -> ExecutionPlan:
    """Choose the device, precision and speed-ups, by trying the model on a few rows."""
    batch = samples.inputs(data.rows["train"][: min(batch_size, 4)])
    with models.blamed_on_model(data.shape, data.task.n_outputs):
        return choose_plan(model, batch, device=device, precision=precision, batch_size=batch_size)


def _check_strategy(spec: Spec, strategy: LoadedStrategy, n_clients: int) -> None:
    """Refuse options that the strategy cannot work with."""
    name = spec.strategy_name
    own = strategy.server_half
    if own.is_baseline != spec.is_baseline:
        raise InputError(f"{name} derives from a baseline. Derive it from horizontal.Strategy or a federated one.")
    spec.check_optimizer(type(own))
    if own.min_updates > n_clients:
        raise InputError(
            f"{name} needs {own.min_updates} clients in a round, and has {n_clients}. Raise --clients, or lower the "
            f"--param that sets this number: {', '.join(spec.param)}."
        )
    if strategy.personalizes and not spec.is_baseline:
        reason = f"Under {name} clients have their own models, and the server has no whole model to score."
        if spec.validation == "server":
            raise InputError(f"{reason} Leave out --validation.")
        if spec.shapley and spec.shapley_rows == "test":
            raise InputError(f"{reason} Leave out --shapley-rows.")


def _attendance(spec: Spec, n_clients: int, strategy: LoadedStrategy) -> Attendance:
    """Return the schedule of which clients are present in each round."""
    if spec.is_baseline:  # There is no federation to be absent from.
        return Attendance(n_clients, {})
    quorum = max(spec.quorum, strategy.server_half.min_updates)
    attendance = Attendance(n_clients, by_client(spec.available), spec.dropout, spec.seed, quorum, spec.fraction)
    return attendance.checked(spec.rounds, shapley=spec.shapley)
