"""The one round loop, for every strategy and baseline. A step takes the server's state and returns the next."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..shared import seeds
from ..shared.arrays import Array, ArrayTree, Weights, nbytes
from ..shared.errors import DivergedError
from ..shared.stats.shapley import Game, ShapleyValues, shapley
from ..shared.tasks.metrics import MetricSums, Scores, merit, pooled
from ..shared.training.isolation import seeded
from ..shared.training.stopping import EarlyStopping
from .availability.coalitions import round_game
from .availability.estimate import KnownLosses, estimate_for_all
from .availability.remedies import logit_offsets
from .experiment import Experiment
from .federation import CentralScorer, Evaluate, Failure, Federation, Reply, Train, collect
from .strategies.server import Server, Updates
from .strategies.tensors import blamed_on_strategy, to_arrays

_ATTEMPTS_AT_ROUND_0 = 3


@dataclass(frozen=True)
class ServerState:
    """All that the server knows after some rounds.

    Attributes:
        round: The number of rounds done.
        aggregations: The number of those that were not skipped.
        weights: The global weights.
        selected_weights: The global weights of the round that the run reports.
        strategy_state: The strategy's `server.state`.
        stopping: The scores so far of each group of clients that stops together.
        validation_class_counts: Each class's validation rows, at all clients.
        scores: The validation scores of `weights`.
        known_losses: Each client's last validation loss, where the clients' pooled loss selects the round.
    """

    round: int
    aggregations: int
    weights: Weights
    selected_weights: Weights
    strategy_state: ArrayTree
    stopping: tuple[EarlyStopping, ...]
    validation_class_counts: Array
    scores: Scores
    known_losses: KnownLosses | None = None


@dataclass
class RoundEvents:
    """What the server saw of a round.

    Attributes:
        present: The clients that took part to the end. One that failed is not among them.
        trained: The replies after training, without their updates.
        validated: The replies with validation scores.
        bytes_down: The size of the training request to each client that got one.
        bytes_up: The size of each client's update.
        client_weights: Each client's weights after training, which are kept only for Shapley values.
    """

    present: list[int] = field(default_factory=list)
    trained: list[Reply] = field(default_factory=list)
    validated: list[Reply] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    bytes_down: dict[int, int] = field(default_factory=dict)
    bytes_up: dict[int, int] = field(default_factory=dict)
    client_weights: list[Weights] = field(default_factory=list)
    skipped: bool = False
    shapley: ShapleyValues | None = None


class RoundLoop:
    """Runs an experiment's rounds over a federation. `score_centrally` is there only in a simulation."""

    def __init__(self, experiment: Experiment, federation: Federation, score_centrally: CentralScorer | None) -> None:
        self.score_centrally = score_centrally
        self._experiment = experiment
        self._federation = federation
        self._spec = experiment.spec
        self._strategy = experiment.strategy.server_half
        self._task = experiment.samples.task
        self._quorum = experiment.attendance.quorum
        clients = list(range(len(experiment.clients)))
        # Clients that share no model have no score in common, so each stops by itself.
        self._stopping_groups = [[client] for client in clients] if self._spec.trains_alone else [clients]

    def start(self) -> tuple[ServerState, RoundEvents]:
        """Score the untrained model, as round 0."""
        weights = self._experiment.initial_weights
        class_counts = self._experiment.validation_class_counts()
        for _ in range(_ATTEMPTS_AT_ROUND_0):
            events = RoundEvents()
            sums = self._validate(0, weights, self._federation.present(0), events)
            if sums.rows:
                stopping = tuple(EarlyStopping() for _ in self._stopping_groups)
                scores = estimate_for_all(sums, class_counts).scores()
                state = ServerState(0, 0, weights, weights, {}, stopping, class_counts, scores)
                return self._with_known_losses(state, events), events
        raise events.failures[0].error()

    def finished(self, state: ServerState) -> bool:
        all_stopped = all(group.reason(self._spec.stopping) for group in state.stopping)
        return all_stopped or state.round >= self._spec.rounds

    def step(self, before: ServerState) -> tuple[ServerState, RoundEvents]:
        """Do one round: train, aggregate, validate, and note whether this is the round to report."""
        state = replace(before, round=before.round + 1)
        events = RoundEvents()
        present = self._federation.present(state.round)

        updates = self._train(state, present, events)
        events.skipped = updates.count < self._quorum
        state = self._skip(state, updates) if events.skipped else self._aggregate(state, updates)
        del updates  # Its sums take several times the model's size, which validation can use.

        failed = {failure.client for failure in events.failures}
        sums = self._validate(state.round, state.weights, [c for c in present if c not in failed], events)
        if events.skipped:
            return state, events
        state = self._with_known_losses(self._with_scores(state, sums, events), events)
        if self._spec.shapley and sums.rows:
            rng = seeds.rng(self._spec.seed, "shapley", state.round)
            game = self.game(before.weights, state, events)
            events.shapley = shapley(game, len(events.trained), self._spec.coalitions, rng)
        every_class_seen = bool(sums.actual[state.validation_class_counts > 0].all())
        return self._update_stopping(state, events, every_class_seen=every_class_seen), events

    def game(self, before: Weights, state: ServerState, events: RoundEvents) -> Game:
        """Return the round as a game among the clients that trained, for their Shapley values."""
        sizes = [reply.n_rows for reply in events.trained]
        return round_game(before, events.client_weights, sizes, lambda models: self._worths(models, state, events))

    def _train(self, state: ServerState, present: list[int], events: RoundEvents) -> Updates:
        """Have the round's cohort train, and sum the updates as they arrive."""
        requests = self._training_requests(state, present)
        if requests:
            size = nbytes(state.weights) + nbytes(requests[0].extras)
            events.bytes_down = {request.client: size for request in requests}
        updates = Updates(self._experiment.strategy.layout, keep_each=self._strategy.needs_each_update)
        for answer in self._federation.exchange(requests):
            if isinstance(answer, Failure):
                events.failures.append(answer)
                continue
            events.bytes_up[answer.client] = nbytes(answer.update)
            update = self._experiment.pipeline.decode(answer.update, state.weights)
            weights = update.get("weights", {})
            with np.errstate(all="ignore"):  # An overflow is reported as divergence, once it is aggregated.
                updates.add(
                    answer.client, weights, update.get("extras", {}), answer.n_rows, answer.update_weight, answer.sums
                )
            events.trained.append(replace(answer, update={}))
            if self._spec.shapley:
                events.client_weights.append(weights)
            del answer, update, weights  # They would stay in memory while the next client trains.
        self._require_survivors(state, events.failures, len(requests))
        return updates

    def _training_requests(self, state: ServerState, present: list[int]) -> list[Train]:
        groups = zip(self._stopping_groups, state.stopping, strict=True)
        not_stopped = {client for group, scores in groups if not scores.reason(self._spec.stopping) for client in group}
        candidates = [client for client in present if client in not_stopped]
        if len(candidates) < self._quorum:
            return []
        size = self._experiment.attendance.cohort_size(len(candidates))
        cohort = seeds.rng(self._spec.seed, "cohort", state.round).choice(candidates, size, replace=False)
        with blamed_on_strategy(self._strategy), seeded(seeds.derive(self._spec.seed, "broadcast", state.round)):
            extras = to_arrays(self._strategy.broadcast(self._server(state)), "What broadcast returns")
        counts = self._experiment.counts
        needs_remedy = self._spec.remedy and len(present) < len(counts)
        return [
            Train(client, state.round, state.weights, extras, logit_offsets(counts, client) if needs_remedy else None)
            for client in sorted(cohort.tolist())
        ]

    def _server(self, state: ServerState) -> Server:
        return Server(
            self._experiment.strategy.layout,
            state.weights,
            state.strategy_state,
            round_=state.round,
            aggregation=state.aggregations + 1,
            n_clients=len(self._experiment.clients),
            n_rows=int(self._experiment.counts.sum()),
            is_simulation=self.score_centrally is not None,
        )

    def _aggregate(self, state: ServerState, updates: Updates) -> ServerState:
        server = self._server(state)
        seed = seeds.derive(self._spec.seed, "server rule", server.aggregation)
        with blamed_on_strategy(self._strategy), seeded(seed), np.errstate(all="ignore"):
            weights = updates.completed(self._strategy.aggregate(server, updates), state.weights)
        if not all(np.isfinite(weights[name]).all() for name in self._experiment.strategy.layout.trainable):
            raise self._diverged(state)
        return replace(state, weights=weights, strategy_state=server.state_to_save(), aggregations=server.aggregation)

    def _skip(self, state: ServerState, updates: Updates) -> ServerState:
        """Leave the weights as they are, for want of a quorum."""
        if updates.count:
            server = self._server(state)
            with blamed_on_strategy(self._strategy), seeded(seeds.derive(self._spec.seed, "skip", state.round)):
                self._strategy.after_skipped_round(server, updates)
            state = replace(state, strategy_state=server.state_to_save())
        return replace(state, stopping=tuple(scores.skipping() for scores in state.stopping))

    def _validate(self, round_: int, weights: Weights, clients: list[int], events: RoundEvents) -> MetricSums:
        """Score the weights on the validation rows, and note in `events` who did."""
        if self.score_centrally and self._spec.server_validates:
            events.present = clients
            return self.score_centrally([weights], "validation")[0]
        requests = [Evaluate(client, round_, weights, "validation") for client in clients]
        events.validated, failures = collect(self._federation, requests)
        if self._ends_the_run(failures):
            raise failures[0].error()
        events.present = [reply.client for reply in events.validated]
        events.failures += failures
        return pooled((reply.sums for reply in events.validated), self._task.n_counted_classes)

    def _with_scores(self, state: ServerState, sums: MetricSums, events: RoundEvents) -> ServerState:
        """Go from what those present scored to an estimate for all clients."""
        if sums.diverged or any(reply.sums.diverged for reply in events.validated):
            raise self._diverged(state)
        if not sums.rows:  # Nobody scored this round, so every class counts as wrong, and the other scores stand.
            return replace(state, scores=state.scores | estimate_for_all(sums, state.validation_class_counts).scores())
        return replace(state, scores=estimate_for_all(sums, state.validation_class_counts).scores())

    def _with_known_losses(self, state: ServerState, events: RoundEvents) -> ServerState:
        """Note the losses that clients have just reported, if their mean is what selects a round."""
        if self._experiment.selection_metric != "loss" or self._spec.is_baseline or not events.validated:
            return state
        before = state.known_losses or KnownLosses.of_nobody(len(self._experiment.clients))
        known = before.updated({reply.client: reply.sums for reply in events.validated})
        if known.rows.sum() > before.rows.sum():  # With a newcomer's rows in it, the mean starts a new series.
            state = replace(state, stopping=(EarlyStopping(),))
        return replace(state, known_losses=known)

    def _update_stopping(self, state: ServerState, events: RoundEvents, *, every_class_seen: bool) -> ServerState:
        """Give each group its score, and set the weights aside if this is now the round to report."""
        rule = self._spec.stopping
        metric = self._experiment.selection_metric
        own_sums = {reply.client: reply.sums for reply in (*events.trained, *events.validated) if reply.sums.rows}
        stopping = []
        selected_clients = []
        for group, history in zip(self._stopping_groups, state.stopping, strict=True):
            if history.reason(rule):
                stopping.append(history)
                continue
            scores = own_sums[group[0]].scores(brief=True) if self._spec.trains_alone else state.scores
            if state.known_losses:
                scores = scores | {"loss": state.known_losses.mean}
            score = merit(scores, metric)
            if not every_class_seen:
                history = history.at_least(rule, state.round, score)
            elif self._spec.trains_alone:
                # On one client's few rows, accuracy stands still for epochs while the model is learning.
                history = history.after(rule, state.round, score, scores["loss"])
            else:
                history = history.after(rule, state.round, score).untied(score, scores["loss"])
            stopping.append(history)
            if history.selected(self._spec.select) == state.round:
                selected_clients += group
        if self._experiment.strategy.personalizes:
            self._federation.select(selected_clients)
        selected_weights = state.weights if selected_clients else state.selected_weights
        return replace(state, stopping=tuple(stopping), selected_weights=selected_weights)

    def _worths(self, models: list[Weights], state: ServerState, events: RoundEvents) -> list[float]:
        """Score coalitions' models by their accuracy or, for a task without classes, by their negated loss."""
        metric = self._task.selection_metric
        if self.score_centrally and self._spec.shapley_rows == "test":
            return [merit(sums.scores(brief=True), metric) for sums in self.score_centrally(models, "test")]
        if self.score_centrally and not self._experiment.strategy.personalizes:
            clients = None if self._spec.server_validates else events.present
            all_sums = self.score_centrally(models, "validation", clients)
        else:
            all_sums = [self._validate(state.round, weights, events.present, RoundEvents()) for weights in models]
        class_counts = state.validation_class_counts
        return [
            merit(estimate_for_all(sums, class_counts).scores(brief=True), metric) if sums.rows else 0.0
            for sums in all_sums
        ]

    def _ends_the_run(self, failures: list[Failure]) -> bool:
        """One client's failure is an absence. Everyone's ends the run, as does any in a baseline. Silence can pass."""
        fatal = 1 if self._spec.is_baseline else len(self._experiment.clients)
        return sum(not failure.silent for failure in failures) >= fatal

    def _require_survivors(self, state: ServerState, failures: list[Failure], asked: int) -> None:
        ends_the_run = self._ends_the_run(failures)
        whole_cohort_failed = asked > 1 and len(failures) == asked
        if (ends_the_run or whole_cohort_failed) and all(failure.diverged for failure in failures):
            raise self._diverged(state)
        if ends_the_run:
            raise failures[0].error()

    def _diverged(self, state: ServerState) -> DivergedError:
        cure = "--lr or --param eta" if "eta" in self._spec.param else "--lr"
        earlier = f" --rounds {state.round - 1} reports the rounds before it." if state.round > 1 else ""
        return DivergedError(
            f"Training diverged in round {state.round}: the loss or the weights grew without bound. "
            f"Lower {cure}.{earlier}"
        )
