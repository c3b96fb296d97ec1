"""The sites as the server sees them: who is there, what each is sent, and what it may send back."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...datasets.dataset import SPLITS
from ...shared.arrays import Array, Weights, flatten
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import CONFIDENCE_BINS, MetricSums
from ..engines.grid import GridFederation, Post
from ..engines.messages import Payload
from ..experiment import Experiment
from ..federation import Evaluate, Reply, Request, Train
from ..participants import SELECTED
from .link import Link
from .state_store import TICKET

_PAUSE = 0.1


@dataclass
class Sites:
    """`setups` has what each needs to take up the run, which goes with every task, as a site may have restarted."""

    names: list[str]
    link: Link
    post: Post
    say: Callable[[str], None]
    setups: list[Json] = field(default_factory=list)
    round: int = 0

    def gather(self, wanted: Collection[int], fewest: int, patience: float = 0) -> list[int]:
        """Those that are there once all are, or after `patience` once the `fewest` are."""
        end = time.monotonic() + patience
        told = list[int]()
        while True:
            there = [client for client in self.link.ready() if client in wanted]
            if len(there) == len(wanted) or (len(there) >= fewest and time.monotonic() >= end):
                return there
            if (away := sorted(set(wanted) - set(there))) != told:
                self.say(f"Waiting for {', '.join(self.names[client] for client in away)}.")
                told = away
            time.sleep(_PAUSE)

    def __call__(self, parcels: Mapping[int, Payload]) -> dict[int, Payload]:
        for client, parcel in parcels.items():
            parcel.head.update({"setup": self.setups[client]} if self.setups else {})
        return self.post(parcels) if parcels else {}


@dataclass(frozen=True)
class Checked(GridFederation):
    """`counts` is what the sites said that they hold: sites × splits × classes."""

    counts: Array
    experiment: Experiment

    def check(self, request: Request, reply: Reply, answer: Payload) -> None:
        held = self.counts[request.client, SPLITS.index("train" if isinstance(request, Train) else request.split)]
        _check_sums(reply.sums, held, whole=isinstance(request, Evaluate))
        if isinstance(request, Evaluate):
            return
        update = self.experiment.pipeline.decode(reply.update, request.weights)
        _require_like(update["weights"], request.weights)
        if not all(np.isfinite(array).all() for array in flatten(update.get("extras", {})).values()):
            raise ValueError("what it sent beside its weights is not finite")
        # A strategy with a training of its own may go through the rows any number of times.
        own_training = self.experiment.strategy.client_half.overrides("train")
        most_samples = 2**53 if own_training else self.experiment.train_config.max_samples(int(held.sum()))
        if reply.n_rows != held.sum() or not 0 < reply.steps <= reply.samples <= most_samples:
            raise ValueError("its rows or steps are out of range")
        own_weight = self.experiment.strategy.client_half.overrides("before_training", "train", "after_training")
        if not (0 < reply.update_weight < np.inf if own_weight else reply.update_weight == reply.n_rows):
            raise ValueError("its weight in the mean is out of range")
        for slot, part in answer.arrays.get("state", {}).items():
            if slot not in (*SELECTED, *SELECTED.values()) or list(part) != [TICKET] or part[TICKET].nbytes != 32:
                raise ValueError("it has no ticket for its state")


def _check_sums(sums: MetricSums, held: Array, *, whole: bool) -> None:
    """Raise unless these can be the sums of the rows that a site holds of each class, or of some of them."""
    cells = np.zeros(len(sums.cells), np.int64)
    likes = {"cells": cells, "counts": cells, "confidence": np.zeros((2, 2, CONFIDENCE_BINS))}
    _require_like({name: getattr(sums, name) for name in likes}, likes)
    cells_fit = (sums.cells >= 0) & (sums.cells < len(held) ** 2)
    counts_fit = (sums.counts >= 0) & (sums.counts <= held.max())
    if not cells_fit.all() or not counts_fit.all() or sums.confidence.min() < 0:
        raise ValueError("its counts are out of range")
    if not sums.rows or (sums.actual != held if whole else sums.actual > held).any():
        raise ValueError("it scored other rows than the site has")
    if sums.diverged or sums.totals["loss"] < 0 or not np.isfinite(list(sums.scores().values())).all():
        raise ValueError("its loss is out of range")


def _require_like(arrays: Weights, likes: Weights) -> None:
    for name, like in likes.items():
        if (arrays[name].shape, arrays[name].dtype) != (like.shape, like.dtype):
            raise ValueError(
                f"{name} is {arrays[name].dtype} of {arrays[name].shape}, not {like.dtype} of {like.shape}"
            )
        if not np.isfinite(arrays[name]).all() and np.isfinite(like).all():
            raise ValueError(f"{name} is not finite")
