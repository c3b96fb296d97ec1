"""The clients' side of a round: running a strategy's client half to answer the server's requests."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from torch import nn

from ..shared import seeds
from ..shared.arrays import ArrayTree, Rows, Weights
from ..shared.errors import FlkitError
from ..shared.training.isolation import seeded
from ..shared.training.jobs import Execute, Job, JobFailure, JobResult, TrainConfig
from ..shared.training.loop import Trainer
from ..shared.training.parallel import Call, Stream, in_process
from ..shared.training.plan import ExecutionPlan
from ..shared.training.sources import Samples
from .federation import Evaluate, Failure, Reply, Request, Train
from .strategies.base import Strategy
from .strategies.client import Client, ClientRound, ClientSetup, TrainingFailedError
from .strategies.tensors import blamed_on_strategy, to_arrays
from .transforms import UpdatePipeline

# The parts of a participant's state, by the names that checkpoints give them.
LOCAL_WEIGHTS = "personal"
STRATEGY_STATE = "strategy"
OPTIMIZER_STATE = "optimizer"  # Only a baseline keeps its optimizer between rounds.
# Where the first two are set aside for the round that the run reports.
SELECTED = {LOCAL_WEIGHTS: "kept", STRATEGY_STATE: "kept strategy"}


@dataclass
class Participant:
    """One client between rounds: its rows by split, and its state by part."""

    rows: dict[str, Rows]
    state: dict[str, ArrayTree] = field(default_factory=dict)

    def select(self) -> None:
        """Set the latest state aside, since it belongs to the round that the run reports."""
        for latest, selected in SELECTED.items():
            self.state[selected] = self.state.get(latest, {})

    def part(self, name: str, *, selected: bool = False) -> ArrayTree:
        return self.state.get(SELECTED[name] if selected else name, {})


# An answer, and the parts of the participant's state that change with it.
_Outcome = tuple[Reply | Failure, dict[str, ArrayTree]]


@dataclass(frozen=True)
class ClientRunner:
    """Answers requests for any client of a run.

    Where a strategy leaves training to flkit, a request becomes one job, so that the training loop can run many
    clients' jobs together. Otherwise the whole request goes to a worker, which passes it to `handle`.
    """

    setup: ClientSetup
    strategy: Strategy
    pipeline: UpdatePipeline

    @classmethod
    def create(
        cls,
        strategy: Strategy,
        model: nn.Module,
        layers: list[str],
        samples: Samples,
        plan: ExecutionPlan,
        config: TrainConfig,
        *,
        seed: int,
        pipeline: UpdatePipeline,
    ) -> Self:
        step = strategy.step if strategy.overrides("step", "loss") else None
        return cls(ClientSetup(model, layers, samples, plan, config, seed, step), strategy, pipeline)

    def answer(self, requests: Iterable[tuple[Request, Participant]], stream: Stream) -> Iterator[Reply | Failure]:
        """Yield an answer for each request, in their order, and bring each participant's state up to date."""
        unfinished: deque[tuple[Participant, Callable[[Any], _Outcome]]] = deque()

        def work() -> Iterator[Job | Call]:
            for request, participant in requests:
                item, finish = self._begin(request, participant)
                unfinished.append((participant, finish))
                yield item

        for result in stream(work()):
            participant, finish = unfinished.popleft()
            answer, changes = finish(result)
            participant.state |= changes
            yield answer
            del result, finish, answer  # They hold a client's weights, which would stay while the next one trains.

    def in_this_process(self) -> Callable[[Request, Participant], Reply | Failure]:
        """Return a function that answers one request at a time, with no workers."""
        stream = in_process(Trainer(self.setup.model, self.setup.samples, self.setup.plan), self.handle)
        return lambda request, participant: next(self.answer([(request, participant)], stream))

    def handle(self, execute: Execute, argument: tuple[Request, Participant]) -> _Outcome:
        """Answer a request from start to end."""
        request, participant = argument
        client = self._client(request, participant, execute)
        try:
            if isinstance(request, Evaluate):
                self._call("personalize", client)
                weights = client.weights_as_arrays()
                (result,) = execute([Job(weights, participant.rows[request.split])])
                return self._scored(request, _changed(weights, request.weights) if request.selected else {}, result)
            for hook in ("before_training", "train", "after_training"):
                self._call(hook, client)
        except TrainingFailedError as error:
            return Failure(request.client, str(error), error.diverged), {}
        return self._trained(request, participant, client)

    def _begin(self, request: Request, participant: Participant) -> tuple[Job | Call, Callable[[Any], _Outcome]]:
        """Return the work that a request needs, and the function that turns its result into the outcome."""
        own_hooks = ("train", "step", "loss") if isinstance(request, Train) else ("personalize",)
        if self.strategy.overrides(*own_hooks):
            return _whole_request(request, participant)
        if isinstance(request, Train):
            client = self._client(request, participant, None)
            self._call("before_training", client)
            if client.has_module:  # That very module must train, and it cannot be sent, so the worker starts again.
                return _whole_request(request, participant)
            return client.next_job(), partial(self._finish_training, request, participant, client)
        local = participant.part(LOCAL_WEIGHTS, selected=request.selected)
        # Jobs that have the very same dictionary of weights are scored in one pass.
        weights = request.weights | local if local else request.weights
        return Job(weights, participant.rows[request.split]), partial(self._scored, request, local)

    def _client(self, request: Request, participant: Participant, execute: Execute | None) -> Client:
        selected = isinstance(request, Evaluate) and request.selected
        start = ClientRound(
            number=request.client,
            round=request.round,
            rows=participant.rows,
            global_weights=request.weights,
            local_weights=participant.part(LOCAL_WEIGHTS, selected=selected),
            state=participant.part(STRATEGY_STATE, selected=selected),
            optimizer_state=participant.part(OPTIMIZER_STATE),
            received={},
        )
        if isinstance(request, Evaluate):
            return Client(self.setup, start, execute, "personalize")
        return Client(self.setup, replace(start, received=request.extras, logit_offsets=request.logit_offsets), execute)

    def _finish_training(
        self, request: Train, participant: Participant, client: Client, result: JobResult | JobFailure
    ) -> _Outcome:
        try:
            client.accept(result)
        except TrainingFailedError as error:  # None of it is kept, or the client would fail for ever after.
            return Failure(request.client, str(error), error.diverged), {}
        self._call("after_training", client)
        return self._trained(request, participant, client)

    def _trained(self, request: Train, participant: Participant, client: Client) -> _Outcome:
        if not client.results:
            raise FlkitError("The strategy's train never called client.fit(). Put a step of your own in its step hook.")
        if not 0 < client.update_weight < np.inf:
            raise FlkitError(f"The strategy set client.update_weight to {client.update_weight}. It must be positive.")
        weights = client.weights_as_arrays()
        update = {
            "weights": {name: weights[name] for name in request.weights},
            "extras": to_arrays(client.extras, "client.extras"),
        }
        reply = Reply(
            request.client,
            client.results[0].sums,
            self.pipeline.encode(update, client),
            n_rows=client.n_rows,
            update_weight=float(client.update_weight),
            steps=client.steps,
            samples=sum(result.samples for result in client.results),
        )
        changes = {
            LOCAL_WEIGHTS: {name: weights[name] for name in participant.part(LOCAL_WEIGHTS)},
            STRATEGY_STATE: client.state_to_save(),
            OPTIMIZER_STATE: client.results[-1].optimizer_state,
        }
        return reply, changes

    def _scored(self, request: Evaluate, personal: Weights, result: JobResult | JobFailure) -> _Outcome:
        if isinstance(result, JobFailure):
            return Failure(request.client, result.reason), {}
        return Reply(request.client, result.sums, personal=personal if request.selected else {}), {}

    def _call(self, hook: str, client: Client) -> None:
        """Call one of the strategy's hooks, with generators that depend only on the seed, the round and the client."""
        if hook == "train" or self.strategy.overrides(hook):
            seed = seeds.derive(self.setup.seed, f"strategy {hook}", client.round, client.number)
            with blamed_on_strategy(self.strategy), seeded(seed, self.setup.plan.device):
                getattr(self.strategy, hook)(client)


def _whole_request(request: Request, participant: Participant) -> tuple[Call, Callable[[Any], _Outcome]]:
    """Return the call in which a worker answers a request by itself. It carries only the rows that are needed."""
    splits = {"train", "validation", request.split if isinstance(request, Evaluate) else "train"}
    rows = {split: participant.rows[split] for split in splits}
    return Call((request, Participant(rows, participant.state)), cost=len(rows["train"])), lambda outcome: outcome


def _changed(weights: Weights, global_weights: Weights) -> Weights:
    """Return the weights that differ from the global ones, or are not among them."""
    return {name: w for name, w in weights.items() if not np.array_equal(w, global_weights.get(name, ()))}
