"""Requests and replies as messages: JSON and plain arrays, with nothing to unpickle."""

from dataclasses import dataclass, field

import safetensors.numpy

from ...shared.arrays import ArrayTree, flatten, unflatten
from ...shared.errors import printable
from ...shared.storage.formats import array_to_json, json_to_array
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import MetricSums
from ..federation import Evaluate, Failure, Reply, Request, Train


@dataclass(frozen=True)
class Payload:
    """The content of one message: a `head` of JSON, and arrays."""

    head: Json
    arrays: ArrayTree = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(flatten(self.arrays | {"head": json_to_array(self.head)}))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Payload":
        arrays = unflatten(safetensors.numpy.load(content))
        return cls(dict(array_to_json(arrays.pop("head"))), arrays)

    @classmethod
    def refusal(cls, reason: str, *, diverged: bool = False, silent: bool = False) -> "Payload":
        return cls({"failure": reason, "diverged": diverged, "silent": silent})

    def failure(self, client: int) -> Failure | None:
        """Return the failure that this payload reports, if it reports one."""
        if "failure" not in self.head:
            return None
        reason = printable(self.head["failure"])
        return Failure(client, reason, bool(self.head.get("diverged")), bool(self.head.get("silent")))


def from_request(request: Request) -> Payload:
    head: Json = {"client": request.client, "round": request.round}
    if isinstance(request, Evaluate):
        head |= {"ask": "evaluate", "split": request.split, "selected": request.selected}
        return Payload(head, {"weights": request.weights})
    offsets = {} if request.logit_offsets is None else {"offsets": request.logit_offsets}
    return Payload(head | {"ask": "train"}, {"weights": request.weights, "extras": request.extras} | offsets)


def to_request(payload: Payload) -> Request:
    head = payload.head
    weights = payload.arrays.get("weights", {})
    if head["ask"] == "evaluate":
        return Evaluate(head["client"], head["round"], weights, head["split"], head["selected"])
    return Train(
        head["client"], head["round"], weights, payload.arrays.get("extras", {}), payload.arrays.get("offsets")
    )


def from_answer(answer: Reply | Failure) -> Payload:
    """Return the payload of a client's answer. Its personal weights are not in it."""
    if isinstance(answer, Failure):
        return Payload.refusal(answer.reason, diverged=answer.diverged)
    sums = answer.sums
    head = {
        "totals": sums.totals,
        "n_rows": answer.n_rows,
        "update_weight": answer.update_weight,
        "steps": answer.steps,
        "samples": answer.samples,
    }
    arrays = {"update": answer.update, "cells": sums.cells, "counts": sums.counts, "confidence": sums.confidence}
    return Payload(head, arrays)


def to_reply(payload: Payload, request: Request, n_classes: int) -> Reply:
    head = payload.head
    arrays = payload.arrays
    totals = {str(name): float(total) for name, total in head["totals"].items()}
    sums = MetricSums(n_classes, arrays["cells"], arrays["counts"], totals, arrays["confidence"])
    if isinstance(request, Evaluate):
        return Reply(request.client, sums)
    return Reply(
        request.client,
        sums,
        arrays.get("update", {}),
        n_rows=int(head["n_rows"]),
        update_weight=float(head["update_weight"]),
        steps=int(head["steps"]),
        samples=int(head["samples"]),
    )
