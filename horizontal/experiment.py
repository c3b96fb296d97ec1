"""Everything that a spec stands for, loaded and checked before anything trains or is written."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from torch import nn

from ..datasets import loading as images
from ..datasets.dataset import SPLITS, Dataset
from ..datasets.partitioning.partitions import SETTLED, ClientRows, partition
from ..shared.arrays import Array, Rows, Weights, sha256
from ..shared.cache import Cache
from ..shared.errors import InputError
from ..shared.storage.run_folder import Json
from ..shared.training import modules
from ..shared.training.jobs import Samples
from ..shared.training.plan import ExecutionPlan
from ..shared.training.planning import choose_plan
from ..shared.user_code import anchored
from .availability.attendance import Attendance
from .client import Client
from .models import loading as models
from .models.architectures import BY_DATA, Factory, suited
from .spec import Spec
from .strategies import Strategy, make_strategy


@dataclass(frozen=True)
class Network:
    """The untrained model and how to execute it. `name` tells a user's model by its content."""

    name: str
    model: nn.Module
    plan: ExecutionPlan


@dataclass(frozen=True)
class Experiment:
    spec: Spec
    data: Dataset
    samples: Samples
    counts: Array
    network: Network
    shared_weights: Weights
    strategy: Strategy
    clients: list[Client]
    attendance: Attendance

    @classmethod
    def prepare(cls, spec: Spec, cache: Cache | None = None) -> "Experiment":
        """The runs of a study share a `cache`, and so their data and networks."""
        cache = cache or Cache()
        if spec.model not in BY_DATA:
            _factory(spec, cache)  # Before any download.
        source: tuple[Hashable, ...] = (spec.dataset, spec.split, spec.image_size, spec.sample, spec.data_dir)
        source += (spec.label, spec.client_column, spec.header, tuple(spec.drop), tuple(spec.categorical))
        data = cache(("data", *source), lambda: images.load_chosen(spec))
        spec = with_model(spec, data)
        samples = Samples(data.x, data.y, len(data.classes), *data.scaling)
        key = ("network", *source, spec.model, spec.seed, spec.batch_size, spec.device, spec.precision)
        network = cache(key, lambda: _network(spec, data, samples, cache))
        # A table of counts is a file, which the machines of a cluster lack.
        key = ("dealt", *source, spec.counts, spec.seed, spec.clients, spec.population, spec.strategy == "centralized")
        dealt = cache.anew(key, lambda: _deal(spec, data)) if spec.counts else _deal(spec, data)
        spec = spec.model_copy(update={name: getattr(dealt.spec, name) for name in SETTLED})
        # Only a simulation can score one client's model on everyone's rows.
        common = {f"common {split}": data.rows[split] for split in ("validation", "test")}
        return cls.assemble(spec, data, samples, dealt.counts, network, [rows | common for rows in dealt.rows], cache)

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
        strategy = make_strategy(spec, network.model, data.shape, int(counts.sum()), cache)
        shared = modules.to_arrays(modules.tensors(network.model))
        personal = {name: shared.pop(name) for name in sorted(strategy.personal)}
        clients = [Client(own, {"personal": personal}) for own in rows]
        files = {name: text for name in ("model", "strategy") if isinstance(text := getattr(spec, name), str)}
        spec = spec.model_copy(update={n: cache(("place", t), partial(anchored, t)) for n, t in files.items()})
        return Experiment(
            spec, data, samples, counts, network, shared, strategy, clients, Attendance.of(spec, len(rows))
        )

    @property
    def model(self) -> nn.Module:
        return self.network.model

    @property
    def strategy_name(self) -> str:
        return str(self.spec.model_dump()["strategy"].rpartition(":")[2].strip("<>"))

    def census(self) -> Array:
        """Each class's validation rows, at all who ever score a round."""
        if self.spec.server_validates:
            return self.data.class_counts("validation")
        rows = np.concatenate([client.rows["validation"] for client in self.clients])
        return np.bincount(self.data.y[rows], minlength=len(self.data.classes))

    def teams(self) -> list[list[int]]:
        numbers = list(range(len(self.clients)))
        return [[number] for number in numbers] if self.spec.strategy == "local" else [numbers]

    def identity(self) -> Json:
        """What makes two runs the same. Data and a user's files count by content, and rounds can be added."""
        options = self.spec.model_dump(exclude={"rounds", "dataset", *self.spec.unused()})
        options |= {"model": self.network.name, "data fingerprint": self.data.fingerprint}
        if options.get("counts"):
            options["counts"] = sha256({"counts": self.counts})[:16]
        if self.strategy.fingerprint:
            options["strategy"] = f"{self.strategy_name} ({self.strategy.fingerprint[:16]})"
        return options

    def details(self) -> Json:
        """The rest of the folder's manifest."""
        data = self.data
        return {
            "spec": self.spec.model_dump(),
            "plan": asdict(self.network.plan),
            "data": {
                "name": data.name,
                "shape": data.shape,
                "offset": self.samples.offset.tolist(),
                "scale": self.samples.scale.tolist(),
                "classes": data.classes,
                "rows": {split: len(rows) for split, rows in data.rows.items()},
                **data.about,
            },
            "layers": models.layer_table(self.model, data.shape),
            "counts": self.counts.tolist(),
        }


def with_model(spec: Spec, data: Dataset) -> Spec:
    if spec.model not in BY_DATA:
        return spec
    return spec.model_copy(update={"model": suited(data.shape, len(data.classes), paper=bool(spec.model))})


def _factory(spec: Spec, cache: Cache) -> Factory:
    return cache(("factory", spec.model), lambda: models.find_factory(spec.model or ""))


def _network(spec: Spec, data: Dataset, samples: Samples, cache: Cache) -> Network:
    model = models.build(_factory(spec, cache), data.shape, len(data.classes), spec.seed)
    batch = samples.inputs(data.rows["train"][: min(spec.batch_size, 4)])
    with models.blamed_on_model(data.shape, len(data.classes)):
        plan = choose_plan(model, batch, device=spec.device, precision=spec.precision, batch_size=spec.batch_size)
    return Network(models.identified(spec.model_dump()["model"], model, data.shape), model, plan)


def _deal(spec: Spec, data: Dataset) -> ClientRows:
    if spec.strategy == "centralized" and spec.deals_all:
        return ClientRows(spec, data.class_counts("train")[None], [data.rows])
    dealt = partition(data, spec)
    for split in SPLITS:
        if not any(len(rows[split]) for rows in dealt.rows):
            raise InputError(f"The partition deals so few rows that no client has any for {split}. Deal more.")
    if spec.strategy == "centralized":  # Pooling gives what the clients hold, and no more.
        pooled = {split: np.concatenate([rows[split] for rows in dealt.rows]) for split in SPLITS}
        return ClientRows(dealt.spec, dealt.counts.sum(axis=0, keepdims=True), [pooled])
    return dealt
