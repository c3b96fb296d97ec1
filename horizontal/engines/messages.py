"""Requests and replies as messages: JSON and plain arrays, with nothing to unpickle."""

from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy

from ...shared.arrays import ArrayTree, flatten, unflatten
from ...shared.errors import printable
from ...shared.storage.formats import array_to_json, json_to_array
from ...shared.storage.run_folder import Json
from ...shared.tasks.histogram import Histogram
from ...shared.tasks.metrics import MetricSums
from ..federation import Evaluate, Failure, Reply, Request, Train


@dataclass(frozen=True)
class Payload:
    """The content of one message: a `header` of JSON, and arrays."""

    header: Json
    arrays: ArrayTree = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(flatten(self.arrays | {"header": json_to_array(self.header)}))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Payload":
        arrays = unflatten(safetensors.numpy.load(content))
        return cls(dict(array_to_json(arrays.pop("header"))), arrays)

    @classmethod
    def of_failure(cls, reason: str, *, diverged: bool = False, silent: bool = False) -> "Payload":
        """Return a payload that reports a failure, with the fields of `Failure`."""
        return cls({"failure": reason, "diverged": diverged, "silent": silent})

    def failure(self, client: int) -> Failure | None:
        """Return the failure that this payload reports, if it reports one."""
        if "failure" not in self.header:
            return None
        reason = printable(self.header["failure"])
        return Failure(client, reason, bool(self.header.get("diverged")), bool(self.header.get("silent")))


def from_request(request: Request) -> Payload:
    """Return the payload of a request to train or to evaluate."""
    header: Json = {"client": request.client, "round": request.round}
    if isinstance(request, Evaluate):
        header |= {"kind": "evaluate", "split": request.split, "selected": request.selected}
        return Payload(header, {"weights": request.weights})
    offsets = {} if request.logit_offsets is None else {"offsets": request.logit_offsets}
    return Payload(header | {"kind": "train"}, {"weights": request.weights, "extras": request.extras} | offsets)


def to_request(payload: Payload) -> Request:
    """Undo `from_request`."""
    header = payload.header
    weights = payload.arrays.get("weights", {})
    if header["kind"] == "evaluate":
        return Evaluate(header["client"], header["round"], weights, header["split"], header["selected"])
    return Train(
        header["client"], header["round"], weights, payload.arrays.get("extras", {}), payload.arrays.get("offsets")
    )


def from_answer(answer: Reply | Failure) -> Payload:
    """Return the payload of a client's answer. Its personal weights are not in it."""
    if isinstance(answer, Failure):
        return Payload.of_failure(answer.reason, diverged=answer.diverged)
    sums = answer.sums
    header = {
        "totals": sums.totals,
        "n_rows": answer.n_rows,
        "update_weight": answer.update_weight,
        "steps": answer.steps,
        "samples": answer.samples,
    }
    arrays = {"update": answer.update, "cells": sums.cells, "counts": sums.counts, "confidence": sums.confidence}
    arrays["histograms"] = {
        name: {"shape": np.array(histogram.shape), "cells": histogram.cells, "counts": histogram.counts}
        for name, histogram in sums.histograms.items()
    }
    return Payload(header, arrays)


def to_reply(payload: Payload, request: Request, n_classes: int) -> Reply:
    """Undo `from_answer`, for a payload that reports no failure. A malformed one may raise any exception."""
    header = payload.header
    arrays = payload.arrays
    totals = {str(name): float(total) for name, total in header["totals"].items()}
    histograms = {
        name: Histogram(tuple(parts["shape"].tolist()), parts["cells"], parts["counts"])
        for name, parts in arrays.get("histograms", {}).items()
    }
    sums = MetricSums(n_classes, arrays["cells"], arrays["counts"], totals, arrays["confidence"], histograms)
    if isinstance(request, Evaluate):
        return Reply(request.client, sums)
    return Reply(
        request.client,
        sums,
        arrays.get("update", {}),
        n_rows=int(header["n_rows"]),
        update_weight=float(header["update_weight"]),
        steps=int(header["steps"]),
        samples=int(header["samples"]),
    )
