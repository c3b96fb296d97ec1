"""What passes between the round loop and its clients."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..shared.arrays import Array, Weights
from ..shared.errors import FlkitError
from ..shared.tasks.metrics import MetricSums
from ..shared.training.jobs import TrainConfig


@dataclass(frozen=True)
class Train:
    """Train from the shared weights and the client's personal ones, and send the shared ones back."""

    client: int
    weights: Weights
    recipe: TrainConfig
    seed: int
    control: Weights = field(default_factory=dict)  # SCAFFOLD's control variate.
    offsets: Array | None = None  # To add to the logits.


@dataclass(frozen=True)
class Evaluate:
    """Score the shared weights on one split, with the client's latest personal weights or its kept ones."""

    client: int
    weights: Weights
    split: str
    kept: bool = False


@dataclass(frozen=True)
class Keep:
    """Set the latest personal weights aside, since they belong to the round to report."""

    client: int


@dataclass(frozen=True)
class Reply:
    """After training, `size` is the client's training rows, and `control` the change in its control variate."""

    client: int
    tally: MetricSums
    weights: Weights = field(default_factory=dict)
    size: int = 0
    steps: int = 0
    samples: int = 0
    control: Weights = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    client: int
    reason: str
    blew_up: bool = False
    silent: bool = False  # It did not answer at all.

    def error(self) -> FlkitError:
        return FlkitError(f"Client {self.client} failed. {self.reason}")


Task = Train | Evaluate | Keep


class Federation(Protocol):
    def present(self, round_: int) -> list[int]:
        """The clients that can be reached in this round."""

    def exchange(self, tasks: Sequence[Task]) -> list[Reply | Failure]:
        """A reply or a failure for each task that has an answer, in any order. `Keep` has none."""


class ScoreWhole(Protocol):
    def __call__(self, models: Sequence[Weights], split: str, clients: list[int] | None = None) -> list[MetricSums]:
        """Whole models on a whole split, or on these clients' rows of it. Only a server that has the data can."""


def answers(federation: Federation, tasks: Sequence[Task]) -> tuple[list[Reply], list[Failure]]:
    """In the clients' order, so that sums do not depend on who answered first."""
    ordered = sorted(federation.exchange(tasks), key=lambda answer: answer.client)
    return [a for a in ordered if isinstance(a, Reply)], [a for a in ordered if isinstance(a, Failure)]
