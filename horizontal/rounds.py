"""The one round loop, for every strategy and baseline. A step takes a state and returns the next."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..shared import seeds
from ..shared.arrays import Weights, nbytes
from ..shared.errors import DivergedError, FlkitError
from ..shared.metrics import Tally, pooled
from ..shared.records import Json
from ..shared.stopping import Watch
from .federation import Evaluate, Failure, Federation, Keep, Reply, Task, Train
from .flower_rules import Moments
from .spec import Spec
from .strategies import Strategy

# Guessing among 1,000 classes costs 7, so a finite loss beyond this is no less a blow-up than NaN.
_EXPLODED_LOSS = 1e5
_COSTS = ("bytes_up", "bytes_down", "samples")
_SERVER = -1  # In the place of a client's number, on a score that the server took itself.


@dataclass(frozen=True)
class State:
    """The server's state after `round` rounds. `kept` has the shared weights of the round to report."""

    round: int
    aggregations: int
    weights: Weights
    kept: Weights
    moments: Moments
    watches: tuple[Watch, ...]


@dataclass(frozen=True)
class RoundLoop:
    """A team's clients share a score and stop together: all are one team, except in the local baseline."""

    spec: Spec
    strategy: Strategy
    federation: Federation
    teams: list[list[int]]
    score_whole: Callable[[Weights, str], Tally]  # A whole model on a whole split, at the server.

    def start(self, weights: Weights) -> tuple[State, Json]:
        """Round 0 scores the untrained model."""
        state = State(0, 0, weights, weights, {}, tuple(Watch() for _ in self.teams))
        return state, _record(0, [], [], self._validate(state))

    def finished(self, state: State) -> bool:
        return state.round >= self.spec.rounds or all(watch.reason(self.spec.stopping) for watch in state.watches)

    def step(self, state: State) -> tuple[State, Json]:
        state = replace(state, round=state.round + 1)
        recipe, control = self.strategy.recipe, self.strategy.control(state.weights, state.moments)
        tasks = [
            Train(client, state.weights, recipe, seeds.derive(self.spec.seed, "train", state.round, client), control)
            for client in self._cohort(state)
        ]
        updates = self._exchange(tasks)
        weights, moments = self.strategy.aggregate(state.weights, state.moments, updates, state.aggregations + 1)
        state = replace(state, weights=weights, moments=moments, aggregations=state.aggregations + 1)
        scores = self._validate(state)
        self._require_sound(state, [*updates, *scores])
        return self._judge(state, updates, scores), _record(state.round, tasks, updates, scores)

    def score_kept(self, state: State, split: str) -> list[Tally]:
        """Each client's tally for the round to report."""
        tasks = [Evaluate(client, state.kept, split, kept=True) for client in self.federation.present(state.round)]
        return [reply.tally for reply in self._exchange(tasks)]

    def _cohort(self, state: State) -> list[int]:
        teams = zip(self.teams, state.watches, strict=True)
        going = {client for team, watch in teams if not watch.reason(self.spec.stopping) for client in team}
        clients = [client for client in self.federation.present(state.round) if client in going]
        size = self.spec.cohort_size(len(clients))
        return sorted(seeds.rng(self.spec.seed, "cohort", state.round).choice(clients, size, replace=False).tolist())

    def _validate(self, state: State) -> list[Reply]:
        if self.spec.validation == "server" and not self.spec.is_baseline:
            return [Reply(_SERVER, self.score_whole(state.weights, "validation"))]
        return self._exchange([Evaluate(c, state.weights, "validation") for c in self.federation.present(state.round)])

    def _exchange(self, tasks: Sequence[Task]) -> list[Reply]:
        """Replies in the clients' order, so that sums do not depend on who answered first."""
        replies = []
        for answer in sorted(self.federation.exchange(tasks), key=lambda answer: answer.client):
            if isinstance(answer, Failure):
                raise FlkitError(f"Client {answer.client} failed. {answer.reason}")
            replies.append(answer)
        return replies

    def _require_sound(self, state: State, replies: list[Reply]) -> None:
        weights = [state.weights[name] for name in self.strategy.trainable if name in state.weights]
        losses = [reply.tally.loss for reply in replies if reply.tally.rows]
        if not (all(np.isfinite(array).all() for array in weights) and all(loss < _EXPLODED_LOSS for loss in losses)):
            cure = "--lr or --param eta" if "eta" in self.spec.param else "--lr"
            earlier = f" --rounds {state.round - 1} reports the rounds before it." if state.round > 1 else ""
            raise DivergedError(
                f"Training diverged in round {state.round}: the loss or the weights blew up. Lower {cure}.{earlier}"
            )

    def _judge(self, state: State, updates: list[Reply], scores: list[Reply]) -> State:
        """Show each team's watch its score, and keep this round's weights where it is the one to report."""
        trained, validated = ({reply.client: reply.tally for reply in replies} for replies in (updates, scores))
        watches, keepers = [], []
        for team, watch in zip(self.teams, state.watches, strict=True):
            if not watch.reason(self.spec.stopping):
                tally = pooled(validated[client] for client in (*team, _SERVER) if client in validated)
                if not tally.rows:  # A lone client may have no validation rows.
                    tally = pooled(trained[client] for client in team if client in trained)
                # On a lone client's few rows, accuracy stands still for epochs while the model is learning.
                loss = tally.loss if self.spec.strategy == "local" else math.inf
                watch = watch.after(self.spec.stopping, state.round, tally.accuracy, loss)
                keepers += team if watch.selected(self.spec.select) == state.round else []
            watches.append(watch)
        if self.strategy.personal:
            self._exchange([Keep(client) for client in keepers])
        return replace(state, watches=tuple(watches), kept=state.weights if keepers else state.kept)


def _record(round_: int, tasks: list[Train], updates: list[Reply], scores: list[Reply]) -> Json:
    """A row for the round, and one for each client."""
    numbers = sorted({reply.client for reply in (*scores, *updates)} - {_SERVER})
    clients: dict[int, Json] = {n: {"round": round_, "client": n} | dict.fromkeys(_COSTS, 0) for n in numbers}
    for reply in scores:
        clients.get(reply.client, {}).update(reply.tally.scores("validation_"))
    for task in tasks:
        clients[task.client]["bytes_down"] = nbytes(task.weights) + nbytes(task.control)
    for reply in updates:
        sent = nbytes(reply.weights) + nbytes(reply.control)
        clients[reply.client] |= {"bytes_up": sent, "samples": reply.samples, **reply.tally.scores("train_")}
    row = {
        "round": round_,
        **pooled(reply.tally for reply in scores).scores("validation_"),
        **pooled(reply.tally for reply in updates).scores("train_"),
        "clients_trained": len(updates),
        **{key: sum(client[key] for client in clients.values()) for key in _COSTS},
    }
    return {"round": row, "clients": list(clients.values())}
