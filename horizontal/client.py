"""A client: it turns tasks into training jobs, and holds on to what never leaves it."""

from dataclasses import dataclass

from ..shared.arrays import Rows, Weights
from ..shared.training import Crash, Job, Outcome
from .federation import Evaluate, Failure, Reply, Train


@dataclass
class Client:
    """`memory` has the "personal" weights, the "kept" ones and the "optimizer" state, where the strategy has them."""

    rows: dict[str, Rows]
    memory: dict[str, Weights]

    def job(self, task: Train | Evaluate) -> Job:
        if isinstance(task, Train):
            weights = task.weights | self._recall("personal")
            return Job(weights, self.rows["train"], task.recipe, task.seed, self._recall("optimizer"))
        return Job(task.weights | self._recall("kept" if task.kept else "personal"), self.rows[task.split])

    def reply(self, task: Train | Evaluate, outcome: Outcome | Crash) -> Reply | Failure:
        if isinstance(outcome, Crash):
            return Failure(task.client, outcome.reason)
        if isinstance(task, Evaluate):
            return Reply(task.client, outcome.tally)
        self.memory["personal"] = {name: outcome.weights[name] for name in self._recall("personal")}
        self.memory["optimizer"] = outcome.optimizer_state
        return Reply(task.client, outcome.tally, {name: outcome.weights[name] for name in task.weights})

    def keep(self) -> None:
        self.memory["kept"] = self._recall("personal")

    def _recall(self, slot: str) -> Weights:
        return self.memory.get(slot, {})
