"""The experiment at a real server, which has no data and knows only what the sites agreed on."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from torch import nn

from ...datasets.dataset import SPLITS, Dataset, NumericLabels
from ...datasets.input_statistics import InputStatistics
from ...datasets.scaling import Scaling, choose_scaling
from ...datasets.tables.words import in_natural_order
from ...shared.arrays import Array
from ...shared.cache import Cache
from ...shared.data_problems import DataProblem
from ...shared.errors import InputError
from ...shared.storage.run_folder import MANIFEST, Json, RunFolder
from ...shared.tasks.registry import recorded_task
from ...shared.training.plan import ExecutionPlan
from ..experiment import Experiment, Network, build_model, with_model
from ..inputs import ScaledSamples, input_use
from ..spec import Spec
from ..strategies.base import Strategy
from ..strategies.flower_client import SITE_STRATEGIES
from ..strategies.registry import DEFAULT
from ..task_options import selecting_by_loss
from .spec import READING, ServeSpec

_DETAILS_FOR_SITES = ("spec", "data", "layers", "code")


@dataclass(frozen=True)
class Served(Experiment):
    """An experiment whose clients are real sites.

    Attributes:
        agreement: What was fixed before round 1, and is stored so that the run can resume: the sites, their class
            counts and fingerprints, how they read their files, the `data` record with the scaling, and the
            `given_options` that override defaults which the data decides.
    """

    agreement: Json

    @classmethod
    def of(cls, given: ServeSpec, agreement: Json) -> "Served":
        """Build the experiment from the options and from a new or a stored agreement."""
        record = agreement["data"]
        train_counts = np.array(agreement["counts"])[:, SPLITS.index("train")]
        no_rows = np.empty(0, np.int64)
        no_inputs = np.empty((0, *record["shape"]))
        data = Dataset(record["name"], no_inputs, no_rows, record["classes"], dict.fromkeys(SPLITS, no_rows))
        task = recorded_task(record)
        if not task.classes:
            data = replace(data, numeric=NumericLabels(task, no_rows))
        is_table = "table" in record and "task" in record  # A run from before there were tasks goes on as it began.
        spec = with_model(as_partitioned(given, agreement), data, is_table=is_table)
        if is_table:
            spec = selecting_by_loss(spec)

        model, code = build_model(spec, data, Cache())
        network = Network(spec.model_dump()["model"], model, ExecutionPlan("the sites"), code)
        record = _with_scaling(record, spec.scaling, model)
        samples = replace(ScaledSamples.of(data, Scaling.from_json(record)), task=task)
        experiment = Experiment.assemble(
            spec, data, samples, train_counts, network, [{} for _ in train_counts], Cache()
        )
        return cls(**vars(experiment), agreement=agreement | {"data": record})

    @property
    def problems(self) -> Sequence[DataProblem]:
        """What the sites found when they checked their tables."""
        return agreed_problems(self.agreement)

    def validation_class_counts(self) -> Array:
        """Return each class's validation rows, as the sites reported them."""
        return self.task.counted_classes(np.sum(self.agreement["counts"], axis=0)[SPLITS.index("validation")])

    def identity(self) -> Json:
        """Return what makes two runs the same. The sites' fingerprints and how they read their files stand for data."""
        return super().identity() | data_identity(self.spec, self.agreement)

    def details(self) -> Json:
        """Return the rest of the folder's manifest."""
        return super().details() | {"data": self.agreement["data"], "agreement": self.agreement}

    def setups(self) -> list[Json]:
        """Return what each site needs to take part. A site is told its own class counts, and no other's."""
        training = {"config": asdict(self.train_config), "strategy": self._client_half()}
        return [training | setup for setup in site_setups(self.agreement, self.details())]

    def _client_half(self) -> Json:
        """Name what sites run: a built-in strategy, or else a user's, of which each site must bring its own copy."""
        strategy = self.strategy.client_half
        if type(strategy) is Strategy:
            return {"built_in": DEFAULT, "param": {}}
        if type(strategy) in SITE_STRATEGIES.values():
            return {"built_in": strategy.name, "param": strategy.model_dump()}
        return {"built_in": None, "param": self.spec.param, "digest": self.user_code["strategy"].digest}


def as_partitioned(spec: ServeSpec, agreement: Json) -> ServeSpec:
    """Return the spec with the options that describe the sites as a simulation's would."""
    partition = {"dataset": agreement["data"]["name"], "partition": "sites", "clients": len(agreement["sites"])}
    return spec.model_copy(update=partition)


def data_identity(spec: Spec, agreement: Json) -> Json:
    """Return what stands for the data in a served run's identity: its fingerprints, and how the sites read it."""
    return {"data fingerprint": agreement["fingerprints"]} | spec.model_dump(include=set(READING))


def agreed_problems(agreement: Json) -> list[DataProblem]:
    """Return what the sites found when they checked their tables."""
    return [DataProblem(**problem) for problem in agreement.get("problems", [])]


def site_setups(agreement: Json, details: Json) -> list[Json]:
    """Return what each site needs of the agreement and of the manifest's details, whatever the model is."""
    shared = {key: value for key, value in details.items() if key in _DETAILS_FOR_SITES}
    common = {
        "token": agreement["token"],
        "reading": agreement["reading"],
        "given_options": agreement.get("given_options", []),
    }
    headers = agreement.get("header_fingerprints", [None] * len(agreement["sites"]))
    return [
        common | {"fingerprint": fingerprint, "header_fingerprint": header, "details": shared | {"counts": [counts]}}
        for fingerprint, header, counts in zip(agreement["fingerprints"], headers, details["counts"], strict=True)
    ]


def in_client_order(spec: ServeSpec) -> ServeSpec:
    """Put the sites in natural order, as a simulation of their files does. A run that was begun keeps its order."""
    sites = in_natural_order(spec.sites)
    if spec.out and RunFolder(spec.out).has(MANIFEST):
        begun_with = RunFolder(spec.out).manifest().get("agreement", {}).get("sites", [])
        if sorted(begun_with) == sorted(sites):
            sites = begun_with
    return spec.model_copy(update={"sites": sites})


def _with_scaling(record: Json, option: str, model: nn.Module) -> Json:
    """Replace the pooled statistics in a new agreement's `data` record by the scaling that follows from them."""
    if "table" in record and option != "auto":
        raise InputError("--scaling is for arrays and images, and the sites have tables. Leave it out.")
    if "statistics" not in record:
        return record
    record = dict(record)
    statistics = InputStatistics.model_validate(record.pop("statistics"))
    return record | choose_scaling(statistics, option, input_use(model, tuple(record["shape"]))).to_json()
