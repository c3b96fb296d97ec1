"""The server's view of the sites in an exact model: sums over all of them, round by round.

Two sums at the same coefficients over different sets of sites would give away, by subtraction, those of the sites
that only one set has. So every sum is over every site, and while one is away the server waits.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from ...shared.arrays import Array, ArrayTree, Weights, flatten, nbytes, unflatten
from ...shared.errors import FlkitError
from ...shared.storage.run_folder import RunFolder, record_name
from ...shared.tasks.metrics import MetricSums
from ..federation import Evaluate, Failure, Federation, Reply, Request, Train
from ..regression.design import Design
from ..regression.likelihoods import LikelihoodSums
from . import protocol

# On another CPU the same steps give coefficients that differ in their last digits.
_SAME_COEFFICIENTS = 1e-10


class PooledSites:
    """Asks every site, adds up the answers, and records the round.

    The fit is a function of the sums alone. So each round's are stored, and a run resumes by going through them again.

    Attributes:
        round: The number of rounds of likelihood sums so far.
    """

    def __init__(self, federation: Federation, sites: list[str], folder: RunFolder, say: Callable[[str], None]) -> None:
        self.round = 0
        self._federation = federation
        self._sites = sites
        self._folder = folder
        self._say = say

    def survey(self) -> list[Reply]:
        """Return each site's answer to round 0."""
        began = time.perf_counter()
        replies = self._ask_everyone(partial(Train, round=0, weights={}))
        self._record(replies, {}, began)
        return replies

    def likelihoods(self, design: Design, fits: Sequence[tuple[int, Array]]) -> list[LikelihoodSums]:
        """Do a round. Return the pooled sums of each fit, which is a subset of the rows and coefficients."""
        self.round += 1
        subsets = np.array([subset for subset, _ in fits])
        coefficients = np.array([own for _, own in fits])
        total = self._stored(subsets, coefficients)
        if total is None:
            began = time.perf_counter()
            weights = protocol.model_weights(design, coefficients)
            replies = self._ask_everyone(partial(Train, round=self.round, weights=weights, extras={"subsets": subsets}))
            total = added_up(protocol.empty_likelihoods(coefficients), replies)
            self._record(replies, weights, began)
            content = {"subsets": subsets, "coefficients": coefficients, "sums": total}
            self._folder.write_arrays(_sums_name(self.round), content)
            self._say(f"Round {self.round}: added up the sums of every site.")
        return [LikelihoodSums(**total[str(number)]) for number in range(len(fits))]

    def scores(self, weights: Weights, split: str) -> list[MetricSums]:
        """Return each site's metric sums of a model on one split."""
        replies = self._ask_everyone(partial(Evaluate, round=self.round, weights=weights, split=split))
        return [reply.sums for reply in replies]

    def _stored(self, subsets: Array, coefficients: Array) -> ArrayTree | None:
        """Return the sums of this round if an earlier command has stored them."""
        if not self._folder.has(_sums_name(self.round)):
            return None
        stored = self._folder.read_arrays(_sums_name(self.round))
        if not np.array_equal(stored["subsets"], subsets):
            return None
        if np.abs(stored["coefficients"] - coefficients).max() > _SAME_COEFFICIENTS:
            return None
        if not self._folder.has(_sums_name(self.round + 1)):
            self._say(f"Resuming after round {self.round}.")
        return dict(stored["sums"])

    def _ask_everyone(self, request: Callable[[int], Request]) -> list[Reply]:
        """Return every site's reply, in their order. A site that falls silent is asked again once it is back."""
        replies: dict[int, Reply] = {}
        while len(replies) < len(self._sites):
            asked = [client for client in self._federation.present(self.round) if client not in replies]
            for answer in list(self._federation.exchange([request(client) for client in asked])):
                if not isinstance(answer, Failure):
                    replies[answer.client] = answer
                elif answer.silent:
                    self._say(f"Site {self._sites[answer.client]} is away, and an exact model needs every site.")
                else:
                    raise FlkitError(f"Site {self._sites[answer.client]} failed. {answer.reason}")
        return [replies[client] for client in sorted(replies)]

    def _record(self, replies: list[Reply], weights: Weights, began: float) -> None:
        clients = [
            {
                "round": self.round,
                "client": reply.client,
                "bytes_up": nbytes(reply.update),
                "bytes_down": nbytes(weights),
            }
            for reply in replies
        ]
        costs = {key: sum(client[key] for client in clients) for key in ("bytes_up", "bytes_down")}
        record = {"round": {"round": self.round, **costs}, "clients": clients, "seconds": time.perf_counter() - began}
        self._folder.write_json(record_name(self.round), record)


def added_up(empty: ArrayTree, replies: Iterable[Reply]) -> ArrayTree:
    """Add to the arrays of `empty` those of the same names in each reply's update."""
    total = flatten(empty)
    for reply in replies:
        update = flatten(reply.update)
        for name in total:
            total[name] += update[name]
    return unflatten(total)


def remove_stored_sums(folder: RunFolder) -> None:
    """Remove what only resuming needs."""
    folder.remove(*(path.name for path in folder.path.glob("sums-*.safetensors")))


def _sums_name(round_: int) -> str:
    return f"sums-{round_:04}.safetensors"
