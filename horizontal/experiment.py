"""Everything that a spec stands for, loaded and checked before anything trains or is written."""

import copy
from dataclasses import asdict, dataclass

from torch import nn

from ..datasets import images
from ..datasets.dataset import Dataset
from ..datasets.partitions import partition
from ..shared import modules
from ..shared.arrays import Weights
from ..shared.plan import Plan, choose_plan
from ..shared.records import Json
from ..shared.training import Samples
from . import models
from .architectures import ARCHITECTURES
from .client import Client
from .spec import Spec
from .strategies import Strategy, make_strategy


@dataclass(frozen=True)
class Experiment:
    spec: Spec
    data: Dataset
    samples: Samples
    model: nn.Module
    shared_weights: Weights
    strategy: Strategy
    clients: list[Client]
    plan: Plan

    @classmethod
    def prepare(cls, spec: Spec) -> "Experiment":
        factory = models.find_factory(spec.model) if spec.model is not None else None  # Before any download.
        data = images.load(spec.dataset, split=spec.split, data_dir=spec.data_dir, image_size=spec.image_size)
        if factory is None:
            # Two poolings leave too little of an image as small as the digits.
            name = "course-cnn" if len(data.shape) == 3 and min(data.shape[1:]) > 8 else "mlp"
            spec, factory = spec.model_copy(update={"model": name}), ARCHITECTURES[name]
        model = models.build(factory, data.shape, len(data.classes), spec.seed)
        samples = Samples(data.x, data.y, len(data.classes), *data.scaling())
        batch = samples.inputs(data.rows["train"][: min(spec.batch_size, 4)])
        with models.blamed_on_model(data.shape, len(data.classes)):
            plan = choose_plan(model, batch, device=spec.device, precision=spec.precision)
        strategy = make_strategy(spec, model, data.shape)
        shared = modules.to_arrays(modules.tensors(model))
        personal = {name: shared.pop(name) for name in sorted(strategy.personal)}
        return cls(spec, data, samples, model, shared, strategy, _clients(spec, data, personal), plan)

    def teams(self) -> list[list[int]]:
        numbers = list(range(len(self.clients)))
        return [[number] for number in numbers] if self.spec.strategy == "local" else [numbers]

    def state_dict(self, weights: Weights) -> Weights:
        """The weights as `load_state_dict` wants them, with a tied tensor under each of its names."""
        model = copy.deepcopy(self.model)
        modules.assign(modules.tensors(model), weights)
        return modules.to_arrays(model.state_dict())

    def identity(self) -> Json:
        """What makes two runs the same. Data and a user's model count by content, and rounds can be added."""
        options = self.spec.model_dump(exclude={"rounds", "dataset"})
        options["data fingerprint"] = self.data.fingerprint()[:16]
        if options["model"] not in ARCHITECTURES:
            name = options["model"].rpartition(":")[2]
            options["model"] = f"{name} ({models.fingerprint(self.model, self.data.shape)[:16]})"
        return options

    def details(self) -> Json:
        """The rest of the folder's manifest."""
        data = self.data
        return {
            "spec": self.spec.model_dump() | {"model": models.anchored(self.spec.model_dump()["model"])},
            "plan": asdict(self.plan),
            "data": {
                "name": data.name,
                "shape": data.shape,
                "offset": self.samples.offset.tolist(),
                "scale": self.samples.scale.tolist(),
                "classes": data.classes,
                "rows": {split: len(rows) for split, rows in data.rows.items()},
            },
        }


def _clients(spec: Spec, data: Dataset, personal: Weights) -> list[Client]:
    alpha = spec.alpha if spec.partition == "dirichlet" else None
    pooled = spec.strategy == "centralized"
    parts = [data.rows] if pooled else partition(data, clients=spec.clients, alpha=alpha, seed=spec.seed)
    # Only a simulation can score one client's model on everyone's rows.
    common = {f"common {split}": data.rows[split] for split in ("validation", "test")}
    return [Client(rows | common, {"personal": personal}) for rows in parts]
