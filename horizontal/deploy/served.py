"""The experiment at a server that has no data, only what the sites agreed on."""

from dataclasses import asdict, dataclass

import numpy as np

from ...datasets.dataset import SPLITS, Dataset
from ...shared.arrays import Array
from ...shared.cache import Cache
from ...shared.storage.run_folder import Json
from ...shared.tasks.classification import Classification
from ...shared.training.plan import ExecutionPlan
from ...shared.training.sources import Samples
from ..experiment import Experiment, Network, build_model, with_model
from ..strategies.base import Strategy
from ..strategies.registry import BUILT_IN, DEFAULT
from .spec import READING, ServeSpec


@dataclass(frozen=True)
class Served(Experiment):
    agreement: Json

    @classmethod
    def of(cls, given: ServeSpec, agreement: Json) -> "Served":
        about = agreement["data"]
        counts = np.array(agreement["counts"])[:, 0]
        none = np.empty(0, np.int64)
        data = Dataset(
            about["name"], np.empty((0, *about["shape"])), none, about["classes"], dict.fromkeys(SPLITS, none)
        )
        dealt = {"dataset": about["name"], "partition": "sites", "clients": len(counts)}
        spec = with_model(given.model_copy(update=dealt), data)
        model, code = build_model(spec, data, Cache())
        network = Network(spec.model_dump()["model"], model, ExecutionPlan("the sites"), code)
        samples = Samples(
            data.x, data.y, Classification(data.classes), np.array(about["offset"]), np.array(about["scale"])
        )
        whole = Experiment.assemble(spec, data, samples, counts, network, [{} for _ in counts], Cache())
        return cls(**vars(whole), agreement=agreement)

    def validation_class_counts(self) -> Array:
        return np.asarray(np.sum(self.agreement["counts"], axis=0)[SPLITS.index("validation")])

    def identity(self) -> Json:
        return (
            super().identity()
            | {"data fingerprint": self.agreement["fingerprints"]}
            | self.spec.model_dump(include=set(READING))
        )

    def details(self) -> Json:
        return super().details() | {"data": self.agreement["data"], "agreement": self.agreement}

    def setups(self) -> list[Json]:
        """Each site is told its own counts, and no other's."""
        details = {key: value for key, value in self.details().items() if key in ("spec", "data", "layers", "code")}
        common = {"token": self.agreement["token"], "reading": self.agreement["reading"]}
        common |= {"config": asdict(self.train_config), "strategy": self._client_half()}
        return [
            common | {"fingerprint": fingerprint, "details": details | {"counts": [counts]}}
            for fingerprint, counts in zip(self.agreement["fingerprints"], self.counts.tolist(), strict=True)
        ]

    def _client_half(self) -> Json:
        """Name what sites run: a built-in strategy, or else a user's, of which each site must bring its own copy."""
        strategy = self.strategy.client_half
        if type(strategy) is Strategy:
            return {"built_in": DEFAULT, "param": {}}
        if type(strategy) in BUILT_IN.values():
            return {"built_in": strategy.name, "param": strategy.model_dump()}
        return {"built_in": None, "param": self.spec.param, "digest": self.user_code["strategy"].digest}
