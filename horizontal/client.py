"""A client: it turns tasks into training jobs, and holds on to what never leaves it."""

from dataclasses import dataclass

import numpy as np

from ..shared.arrays import Rows, Weights
from ..shared.training.jobs import Job, JobFailure, JobResult
from .federation import Evaluate, Failure, Reply, Train


@dataclass
class Client:
    """`memory` has the "personal" weights, the "kept" ones, and the strategy's "optimizer" state or "control"."""

    rows: dict[str, Rows]
    memory: dict[str, Weights]

    def job(self, task: Train | Evaluate) -> Job:
        if isinstance(task, Train):
            weights = task.weights | self._recall("personal")
            own = self._recall("control")
            correction = {name: np.asarray(c - own.get(name, 0)) for name, c in task.control.items()}
            train = self.rows["train"]
            validation = self.rows["validation"]
            moments = self._recall("optimizer")
            return Job(weights, train, task.recipe, task.seed, moments, validation, correction, task.offsets)
        personal = self._recall("kept" if task.kept else "personal")
        # Jobs with the very same dictionary of weights are scored in one pass.
        return Job(task.weights | personal if personal else task.weights, self.rows[task.split])

    def reply(self, task: Train | Evaluate, outcome: JobResult | JobFailure) -> Reply | Failure:
        if isinstance(outcome, JobFailure):
            return Failure(task.client, outcome.reason)
        if isinstance(task, Evaluate):
            return Reply(task.client, outcome.tally)
        if not outcome.tally.sound:  # Nothing of it is remembered, or the client would fail for ever after.
            return Failure(task.client, "Its loss or its weights blew up.", blew_up=True)
        self.memory["personal"] = {name: outcome.weights[name] for name in self._recall("personal")}
        self.memory["optimizer"] = outcome.optimizer_state
        shared = {name: outcome.weights[name] for name in task.weights}
        size = len(self.rows["train"])
        change = self._renew_control(task, outcome)
        return Reply(task.client, outcome.tally, shared, size, outcome.steps, outcome.samples, change)

    def keep(self) -> None:
        self.memory["kept"] = self._recall("personal")

    def _renew_control(self, task: Train, outcome: JobResult) -> Weights:
        """SCAFFOLD's option II: the new variate is the mean gradient, told from the update. Returns the change."""
        own = self._recall("control")
        span = task.recipe.descent.reach(outcome.steps)
        with np.errstate(all="ignore"):  # The round loop reports an overflow as divergence.
            change = {n: np.asarray((task.weights[n] - outcome.weights[n]) / span - c) for n, c in task.control.items()}
            self.memory["control"] = {name: np.asarray(own.get(name, 0) + delta) for name, delta in change.items()}
        return change

    def _recall(self, slot: str) -> Weights:
        return self.memory.get(slot, {})
