"""Everything that a spec stands for, loaded and checked before anything trains or is written."""

from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from torch import nn

from ..datasets.dataset import SPLITS, Dataset
from ..datasets.loading import load_chosen
from ..datasets.partitioning.partitions import SETTLED, ClientRows, partition
from ..datasets.spec import DataSpec, PartitionSpec
from ..shared.arrays import Array, Rows, Weights
from ..shared.cache import Cache
from ..shared.errors import InputError
from ..shared.options import FolderOptions, Options
from ..shared.storage.run_folder import Json
from ..shared.training import modules
from ..shared.training.jobs import Samples, TrainConfig
from ..shared.training.optimizer import OptimizerConfig
from ..shared.training.plan import ExecutionPlan
from ..shared.training.planning import choose_plan
from ..shared.training.stopping import StoppingRule
from ..shared.user_code import anchored, source_digest
from .availability.attendance import Attendance
from .availability.windows import by_client
from .identity import run_identity
from .inputs import describe_data, make_samples
from .models import loading as models
from .models.architectures import BY_DATA, Factory, suited
from .models.probing import layer_table, layers_in_order
from .participants import LOCAL_WEIGHTS, ClientRunner, Participant
from .spec import Spec
from .strategies.loading import LoadedStrategy, find_strategy, load_strategy
from .strategies.registry import BUILT_IN
from .transforms import UpdatePipeline


@dataclass(frozen=True)
class Network:
    """The untrained model and how to execute it. `name` tells a user's model by its content."""

    name: str
    model: nn.Module
    plan: ExecutionPlan


@dataclass(frozen=True)
class Experiment:
    """A run that is ready to start.

    Attributes:
        counts: Each client's training rows of each class.
        layers: The names of the model's layers that have parameters, in the order in which they run.
        initial_weights: The untrained values of the tensors that clients and the server share.
        strategy_digest: For a user's strategy, the digest of its source.
    """

    spec: Spec
    data: Dataset
    samples: Samples
    counts: Array
    network: Network
    layers: list[str]
    initial_weights: Weights
    strategy: LoadedStrategy
    strategy_digest: str | None
    clients: list[Participant]
    attendance: Attendance
    pipeline: UpdatePipeline = field(default_factory=UpdatePipeline, kw_only=True)

    @classmethod
    def prepare(cls, spec: Spec, cache: Cache | None = None) -> "Experiment":
        """Load what a simulation needs. The runs of a study share a `cache`, and so their data and networks."""
        cache = cache or Cache()
        if spec.model not in BY_DATA:
            _model_factory(spec, cache)  # A wrong name is refused before any download.
        data_key = _cache_key(spec, DataSpec)
        data = cache(("data", data_key), lambda: load_chosen(spec))
        spec = with_model(spec, data)
        samples, network = _network(spec, data, data_key, cache)
        split = partial(_client_rows, spec, data)
        # A table of counts is a file, which the machines of a cluster lack.
        partition_key = ("partition", _cache_key(spec, PartitionSpec), spec.seed, spec.pools_data)
        client_rows = cache.anew(partition_key, split) if spec.counts else split()
        spec = spec.model_copy(update={name: getattr(client_rows.spec, name) for name in SETTLED})
        # Only a simulation can score one client's model on everyone's rows.
        common = {f"common {name}": data.rows[name] for name in ("validation", "test")}
        rows = [own | common for own in client_rows.rows]
        return cls.assemble(spec, data, samples, client_rows.counts, network, rows, cache)

    @staticmethod
    def assemble(
        spec: Spec,
        data: Dataset,
        samples: Samples,
        counts: Array,
        network: Network,
        rows: list[dict[str, Rows]],
        cache: Cache,
    ) -> "Experiment":
        """Add the strategy, the clients and their schedule to the data and the network."""
        factory, digest = _strategy_factory(spec, cache)
        layers = cache(("layers", network.name, data.shape), lambda: layers_in_order(network.model, data.shape))
        cohort = Attendance(len(rows), {}, quorum=spec.quorum, fraction=spec.fraction).cohort_size(len(rows))
        strategy = load_strategy(factory, spec.param, network.model, layers, seed=spec.seed, cohort=cohort)
        _check_strategy(spec, strategy, len(rows))
        weights = modules.to_arrays(modules.tensors(network.model))
        local_weights = {name: weights.pop(name) for name in sorted(strategy.local_weights)}
        clients = [Participant(own, {LOCAL_WEIGHTS: local_weights}) for own in rows]
        files = {name: text for name in ("model", "strategy") if isinstance(text := getattr(spec, name), str)}
        spec = spec.model_copy(
            update={name: cache(("path", text), partial(anchored, text)) for name, text in files.items()}
        )
        attendance = _attendance(spec, len(rows), strategy)
        return Experiment(spec, data, samples, counts, network, layers, weights, strategy, digest, clients, attendance)

    @property
    def model(self) -> nn.Module:
        return self.network.model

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
            stopping=StoppingRule(spec.client_patience, spec.client_min_delta, spec.client_threshold),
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
        """Return each class's validation rows, at all who ever score a round."""
        if self.spec.server_validates:
            return self.data.class_counts("validation")
        rows = np.concatenate([client.rows["validation"] for client in self.clients])
        return np.bincount(self.data.y[rows], minlength=len(self.data.classes))

    def identity(self) -> Json:
        """Return what makes two runs the same."""
        return run_identity(self.spec, self.data, self.counts, self.network.name, self.strategy_digest)

    def details(self) -> Json:
        """Return the rest of the folder's manifest."""
        return {
            "spec": self.spec.model_dump(),
            "plan": asdict(self.network.plan),
            "data": describe_data(self.data, self.samples),
            "layers": layer_table(self.model, self.data.shape),
            "counts": self.counts.tolist(),
        }


def with_model(spec: Spec, data: Dataset) -> Spec:
    """Return the spec with the model's name filled in, where the data decides it."""
    if spec.model not in BY_DATA:
        return spec
    return spec.model_copy(update={"model": suited(data.shape, len(data.classes), paper=bool(spec.model))})


def _cache_key(spec: Spec, part: type[Options]) -> Hashable:
    """Return the values of all options that a part of the spec declares, so that a new one cannot be forgotten."""
    names = [name for name in part.model_fields if name not in FolderOptions.model_fields]
    return repr([getattr(spec, name) for name in names])


def _model_factory(spec: Spec, cache: Cache) -> Factory:
    return cache(("model factory", spec.model), lambda: models.find_factory(spec.model or ""))


def _strategy_factory(spec: Spec, cache: Cache) -> tuple[Callable[..., Any], str | None]:
    """Return the strategy's class or function, and for a user's the digest of its source."""
    if isinstance(spec.strategy, str) and spec.strategy in BUILT_IN:
        return BUILT_IN[spec.strategy], None
    # A Flower strategy may keep state in its module, so each run loads the file again.
    factory = cache.anew(("strategy factory", spec.strategy), partial(find_strategy, spec.strategy))
    return factory, cache(("strategy digest", spec.strategy), partial(source_digest, factory))


def _network(spec: Spec, data: Dataset, data_key: Hashable, cache: Cache) -> tuple[Samples, Network]:
    def build(model: Any, seed: int, batch_size: int, device: str, precision: str) -> tuple[Samples, Network]:
        module = models.build(_model_factory(spec, cache), data.shape, len(data.classes), seed)
        samples = make_samples(spec, data, module)
        plan = _plan(module, data, samples, batch_size, device, precision)
        return samples, Network(models.identified(spec.model_dump()["model"], module, data.shape), module, plan)

    # What the network is built from is also its key.
    arguments = (spec.model, spec.seed, spec.batch_size, spec.device, spec.precision)
    return cache(("network", data_key, arguments), lambda: build(*arguments))


def _plan(
    model: nn.Module, data: Dataset, samples: Samples, batch_size: int, device: str, precision: str
) -> ExecutionPlan:
    batch = samples.inputs(data.rows["train"][: min(batch_size, 4)])
    with models.blamed_on_model(data.shape, len(data.classes)):
        return choose_plan(model, batch, device=device, precision=precision, batch_size=batch_size)


def _client_rows(spec: Spec, data: Dataset) -> ClientRows:
    if spec.pools_data and spec.deals_all:
        return ClientRows(spec, data.class_counts("train")[None], [data.rows])
    partitioned = partition(data, spec)
    for split in SPLITS:
        if not any(len(rows[split]) for rows in partitioned.rows):
            raise InputError(f"The partition gives out so few rows that no client has any for {split}. Give out more.")
    if not spec.pools_data:
        return partitioned
    # Pooling gives what the clients hold, and no more.
    pooled = {split: np.concatenate([rows[split] for rows in partitioned.rows]) for split in SPLITS}
    return ClientRows(partitioned.spec, partitioned.counts.sum(axis=0, keepdims=True), [pooled])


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
    if spec.is_baseline:  # There is no federation to be absent from.
        return Attendance(n_clients, {})
    quorum = max(spec.quorum, strategy.server_half.min_updates)
    attendance = Attendance(n_clients, by_client(spec.available), spec.dropout, spec.seed, quorum, spec.fraction)
    return attendance.checked(spec.rounds, shapley=spec.shapley)
