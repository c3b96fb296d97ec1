"""The sites as the server sees them: who is there, what each is sent, and what it may send back."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from ...datasets.dataset import SPLITS
from ...shared.arrays import Array, Weights
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import CONFIDENCE_BINS
from ..engines.grid import GridFederation, Post
from ..engines.messages import Payload
from ..federation import Evaluate, Reply, Train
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
            parcel.head.update({"setup": self.setups[client], "round": self.round} if self.setups else {})
        return self.post(parcels) if parcels else {}


@dataclass(frozen=True)
class Checked(GridFederation):
    """`counts` is what the sites said that they hold: sites × splits × classes."""

    counts: Array

    def check(self, task: Train | Evaluate, reply: Reply, answer: Payload) -> None:
        tally = reply.tally
        trained = isinstance(task, Train)
        held = self.counts[task.client, SPLITS.index("train" if isinstance(task, Train) else task.split)]
        likes = {"confusion": np.zeros((len(held),) * 2, np.int64), "confidence": np.zeros((2, 2, CONFIDENCE_BINS))}
        _require_like({"confusion": tally.confusion, "confidence": tally.confidence}, likes)
        scored = tally.confusion.sum(axis=1)
        if tally.confusion.min() < 0 or tally.confusion.max() > held.max() or tally.confidence.min() < 0:
            raise ValueError("its counts are out of range")
        if not tally.rows or (scored > held if trained else scored != held).any():
            raise ValueError("it scored other rows than the site has")
        if not tally.sound or tally.total_loss < 0:
            raise ValueError("its loss is out of range")
        if isinstance(task, Train):
            _require_like(reply.weights, task.weights)
            _require_like(reply.control, task.control)
            if reply.size != held.sum() or not 0 < reply.steps <= reply.samples <= task.recipe.epochs * reply.size:
                raise ValueError("its rows or steps are out of range")
            for slot, part in answer.arrays.get("memory", {}).items():
                if slot not in ("personal", "kept", "control") or list(part) != [TICKET] or part[TICKET].nbytes != 32:
                    raise ValueError("it has no ticket for its state")


def _require_like(arrays: Weights, likes: Weights) -> None:
    for name, like in likes.items():
        if (arrays[name].shape, arrays[name].dtype) != (like.shape, like.dtype):
            raise ValueError(
                f"{name} is {arrays[name].dtype} of {arrays[name].shape}, not {like.dtype} of {like.shape}"
            )
        if not np.isfinite(arrays[name]).all() and np.isfinite(like).all():
            raise ValueError(f"{name} is not finite")
