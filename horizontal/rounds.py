"""The one round loop, for every strategy and baseline. A step takes a state and returns the next."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..shared import seeds
from ..shared.arrays import Array, Weights
from ..shared.errors import DivergedError
from ..shared.stats.shapley import Game, Shares, shapley
from ..shared.tasks.metrics import MetricSums, Scores, pooled
from ..shared.training.stopping import EarlyStopping
from .availability.attendance import estimate
from .availability.coalitions import round_game
from .availability.forgetting import logit_offsets
from .federation import Evaluate, Failure, Federation, Keep, Reply, ScoreWhole, Train, answers
from .flower_rules import Moments
from .spec import Spec
from .strategies import Strategy

_TRIES = 3


@dataclass(frozen=True)
class State:
    """The server's state after `round` rounds.

    `score` is that of `weights`, and `kept` has the shared weights of the round to report. `census` has each class's
    validation rows, at all clients.
    """

    round: int
    aggregations: int
    weights: Weights
    kept: Weights
    moments: Moments
    watches: tuple[EarlyStopping, ...]
    census: Array
    score: Scores


@dataclass(frozen=True)
class Events:
    """What the server saw of a round. A client that failed is not `present`."""

    present: list[int]
    scores: list[Reply]
    failures: list[Failure]
    tasks: list[Train] = field(default_factory=list)
    updates: list[Reply] = field(default_factory=list)
    skipped: bool = False
    shares: Shares | None = None


@dataclass(frozen=True)
class RoundLoop:
    """A team's clients share a score and stop together: all are one team, except in the local baseline."""

    spec: Spec
    strategy: Strategy
    federation: Federation
    teams: list[list[int]]
    score_whole: ScoreWhole | None
    counts: Array  # Each client's training rows of each class, which only a remedy reads.

    def start(self, weights: Weights, census: Array) -> tuple[State, Events]:
        """Round 0 scores the untrained model."""
        for _ in range(_TRIES):
            tally, events = self._validate(weights, self.federation.present(0))
            if tally.rows:
                watches = tuple(EarlyStopping() for _ in self.teams)
                return State(0, 0, weights, weights, {}, watches, census, estimate(tally, census).scores()), events
        raise events.failures[0].error()

    def finished(self, state: State) -> bool:
        return state.round >= self.spec.rounds or all(watch.reason(self.spec.stopping) for watch in state.watches)

    def step(self, before: State) -> tuple[State, Events]:
        state = replace(before, round=before.round + 1)
        present = self.federation.present(state.round)
        tasks = self._tasks(state, present)
        updates, failures = answers(self.federation, tasks)
        self._require_survivors(state, failures, len(tasks))
        skipped = len(updates) < self.spec.fewest_updates
        state = self._pass_over(state, updates) if skipped else self._aggregate(state, updates)
        failed = {failure.client for failure in failures}
        tally, events = self._validate(state.weights, [client for client in present if client not in failed])
        events = replace(events, tasks=tasks, updates=updates, failures=failures + events.failures, skipped=skipped)
        return (state, events) if skipped else self._weigh(before.weights, state, events, tally)

    def _weigh(self, before: Weights, state: State, events: Events, tally: MetricSums) -> tuple[State, Events]:
        """From what those present scored to the round's own score, and what follows from it."""
        if not all(reply.tally.sound for reply in events.scores) or not tally.sound:
            raise self._diverged(state)
        seen = tally if tally.rows else MetricSums(np.zeros((len(state.census),) * 2), 0)
        counted = seen.confusion.sum(axis=1)
        census = state.census
        score = estimate(seen, census).scores() | ({} if seen.rows else {"loss": state.score["loss"]})
        state = replace(state, score=score)
        if self.spec.shapley and seen.rows:
            game = self.game(before, state, events)
            rng = seeds.rng(self.spec.seed, "shapley", state.round)
            events = replace(events, shares=shapley(game, len(events.updates), self.spec.coalitions, rng))
        return self._judge(state, events, sure=bool(counted[census > 0].all())), events

    def _tasks(self, state: State, present: list[int]) -> list[Train]:
        teams = zip(self.teams, state.watches, strict=True)
        going = {client for team, watch in teams if not watch.reason(self.spec.stopping) for client in team}
        clients = [client for client in present if client in going]
        if len(clients) < self.spec.fewest_updates:
            return []
        seed = self.spec.seed
        recipe = self.strategy.recipe
        control = self.strategy.control(state.weights, state.moments)
        cohort = seeds.rng(seed, "cohort", state.round).choice(clients, self.spec.cohort_size(len(clients)), False)
        tasks = [
            Train(client, state.weights, recipe, seeds.derive(seed, "train", state.round, client), control)
            for client in sorted(cohort.tolist())
        ]
        if self.spec.remedy and len(present) < len(self.counts):
            return [replace(task, offsets=logit_offsets(self.counts, task.client)) for task in tasks]
        return tasks

    def _hopeless(self, failures: list[Failure]) -> bool:
        """One client's trouble is an absence. Everyone's is the run's, as is any in a baseline. Silence can pass."""
        return sum(not failure.silent for failure in failures) >= (1 if self.spec.is_baseline else self.spec.clients)

    def _require_survivors(self, state: State, failures: list[Failure], asked: int) -> None:
        hopeless = self._hopeless(failures)
        if failures and all(failure.blew_up for failure in failures) and (hopeless or len(failures) == asked > 1):
            raise self._diverged(state)
        if hopeless:
            raise failures[0].error()

    def _aggregate(self, state: State, updates: list[Reply]) -> State:
        weights, moments = self.strategy.aggregate(state.weights, state.moments, updates, state.aggregations + 1)
        if not all(np.isfinite(weights[name]).all() for name in self.strategy.trainable if name in weights):
            raise self._diverged(state)
        return replace(state, weights=weights, moments=moments, aggregations=state.aggregations + 1)

    def _pass_over(self, state: State, updates: list[Reply]) -> State:
        """Clients that trained have moved their control variates all the same, and the server's must follow."""
        if any(update.control for update in updates):
            state = replace(state, moments=self.strategy.aggregate(state.weights, state.moments, updates, 0)[1])
        return replace(state, watches=tuple(watch.skipping() for watch in state.watches))

    def _validate(self, weights: Weights, clients: list[int]) -> tuple[MetricSums, Events]:
        if self.score_whole and self.spec.server_validates:
            return self.score_whole([weights], "validation")[0], Events(clients, [], [])
        scores, failures = answers(self.federation, [Evaluate(client, weights, "validation") for client in clients])
        if self._hopeless(failures):
            raise failures[0].error()
        return pooled(reply.tally for reply in scores), Events([reply.client for reply in scores], scores, failures)

    def game(self, before: Weights, state: State, events: Events) -> Game:
        return round_game(before, events.updates, lambda models: self._accuracies(models, state.census, events.present))

    def _accuracies(self, models: list[Weights], census: Array, present: list[int]) -> list[float]:
        if self.score_whole and self.spec.shapley_rows == "test":
            return [tally.accuracy for tally in self.score_whole(models, "test")]
        if self.score_whole and not self.strategy.personal:
            tallies = self.score_whole(models, "validation", None if self.spec.server_validates else present)
        else:
            tallies = [self._validate(weights, present)[0] for weights in models]
        return [estimate(tally, census).accuracy if tally.rows else 0.0 for tally in tallies]

    def _diverged(self, state: State) -> DivergedError:
        cure = "--lr or --param eta" if "eta" in self.spec.param else "--lr"
        earlier = f" --rounds {state.round - 1} reports the rounds before it." if state.round > 1 else ""
        return DivergedError(
            f"Training diverged in round {state.round}: the loss or the weights blew up. Lower {cure}.{earlier}"
        )

    def _judge(self, state: State, events: Events, *, sure: bool) -> State:
        """Show each team's watch its score, and keep this round's weights where it is the one to report."""
        tallies = {reply.client: reply.tally for reply in (*events.updates, *events.scores) if reply.tally.rows}
        watches = []
        keepers = []
        for team, watch in zip(self.teams, state.watches, strict=True):
            if not watch.reason(self.spec.stopping):
                score = state.score["accuracy"]
                loss = math.inf
                if self.spec.strategy == "local":
                    # On a lone client's few rows, accuracy stands still for epochs while the model is learning.
                    score = tallies[team[0]].accuracy
                    loss = tallies[team[0]].loss
                rule = self.spec.stopping
                watch = (
                    watch.after(rule, state.round, score, loss) if sure else watch.at_least(rule, state.round, score)
                )
                if self.spec.strategy != "local" and sure:
                    watch = watch.untied(score, state.score["loss"])
                keepers += team if watch.selected(self.spec.select) == state.round else []
            watches.append(watch)
        if self.strategy.personal:
            answers(self.federation, [Keep(client) for client in keepers])
        return replace(state, watches=tuple(watches), kept=state.weights if keepers else state.kept)
