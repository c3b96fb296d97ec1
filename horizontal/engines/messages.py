"""Tasks and replies as the content of Flower's messages: JSON and plain arrays, with nothing to unpickle."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy
from flwr.app import Array, ArrayRecord, RecordDict
from pydantic import TypeAdapter

from ...shared.arrays import flatten, unflatten
from ...shared.errors import printable
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import MetricSums
from ...shared.training.jobs import TrainConfig
from ..federation import Evaluate, Failure, Reply, Train

_RECIPE = TypeAdapter(TrainConfig)


@dataclass(frozen=True)
class Payload:
    """`arrays` is a tree of dictionaries. It travels as one block, since Flower spends two requests on each array."""

    head: Json
    arrays: dict[str, Any] = field(default_factory=dict)

    def pack(self) -> RecordDict:
        head = np.frombuffer(json.dumps(self.head).encode(), np.uint8)
        block = safetensors.numpy.save(flatten(self.arrays | {"head": head}))
        return RecordDict({"parcel": ArrayRecord({"block": Array("uint8", (len(block),), "safetensors", block)})})

    @classmethod
    def unpack(cls, content: RecordDict) -> "Payload":
        arrays = unflatten(safetensors.numpy.load(content.array_records["parcel"]["block"].data))
        return cls(dict(json.loads(arrays.pop("head").tobytes())), arrays)

    @classmethod
    def refusal(cls, reason: str, *, blew_up: bool = False, silent: bool = False) -> "Payload":
        return cls({"failure": reason, "blew_up": blew_up, "silent": silent})

    def failure(self, client: int) -> Failure | None:
        if "failure" not in self.head:
            return None
        return Failure(
            client, printable(self.head["failure"]), *(bool(self.head.get(k)) for k in ("blew_up", "silent"))
        )


def from_task(task: Train | Evaluate) -> Payload:
    if isinstance(task, Evaluate):
        head = {"ask": "evaluate", "client": task.client, "split": task.split, "kept": task.kept}
        return Payload(head, {"weights": task.weights})
    head = {"ask": "train", "client": task.client, "recipe": asdict(task.recipe), "seed": task.seed}
    offsets = {} if task.offsets is None else {"offsets": task.offsets}
    return Payload(head, {"weights": task.weights, "control": task.control} | offsets)


def to_task(parcel: Payload) -> Train | Evaluate:
    head = parcel.head
    arrays = parcel.arrays
    if head["ask"] == "evaluate":
        return Evaluate(head["client"], arrays.get("weights", {}), head["split"], head["kept"])
    recipe = _RECIPE.validate_python(head["recipe"])
    control = arrays.get("control", {})
    return Train(head["client"], arrays.get("weights", {}), recipe, head["seed"], control, arrays.get("offsets"))


def from_reply(reply: Reply) -> Payload:
    tally = {"confusion": reply.tally.confusion, "confidence": reply.tally.confidence}
    head = {"loss": reply.tally.total_loss, "size": reply.size, "steps": reply.steps, "samples": reply.samples}
    return Payload(head, {"weights": reply.weights, "control": reply.control} | tally)


def to_reply(parcel: Payload, task: Train | Evaluate) -> Reply:
    """In the order of the task's weights, which a user's rule may count on."""
    head = parcel.head
    arrays = parcel.arrays
    tally = MetricSums(arrays["confusion"], float(head["loss"]), arrays["confidence"])
    if isinstance(task, Evaluate):
        return Reply(task.client, tally)
    weights = {name: arrays["weights"][name] for name in task.weights}
    control = {name: arrays["control"][name] for name in task.control}
    return Reply(task.client, tally, weights, int(head["size"]), int(head["steps"]), int(head["samples"]), control)
