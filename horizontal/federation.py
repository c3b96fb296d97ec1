"""What passes between the round loop and its clients, in a simulation and in a real federation alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..shared.arrays import Array, ArrayTree, Weights
from ..shared.errors import FlkitError
from ..shared.tasks.metrics import MetricSums


@dataclass(frozen=True)
class Train:
    """A request to train from the global weights and the client's local ones, and to send an update.

    Attributes:
        extras: What the strategy broadcasts beside the weights.
        logit_offsets: What `--remedy` adds to the logits.
    """

    client: int
    round: int
    weights: Weights
    extras: ArrayTree = field(default_factory=dict)
    logit_offsets: Array | None = None


@dataclass(frozen=True)
class Evaluate:
    """A request to score the global weights on one split, after the client has personalized them.

    With `selected`, the client uses its state of the round that the run reports, and not its latest.
    """

    client: int
    round: int
    weights: Weights
    split: str
    selected: bool = False


Request = Train | Evaluate


@dataclass(frozen=True)
class Reply:
    """A client's answer to a request.

    Attributes:
        sums: The metric sums of the rows scored, or of the batches trained on.
        update: After training, the weights and the extras, as the update pipeline encoded them.
        n_rows: The client's training rows.
        update_weight: How much its weights count in the mean.
        steps: The optimizer steps that it took.
        samples: The rows that it trained on, counted once for each epoch.
        personal: For the selected round, the weights in which the client's model differs from the global one. They
            are for the client's own folder, and are never sent.
    """

    client: int
    sums: MetricSums
    update: ArrayTree = field(default_factory=dict)
    n_rows: int = 0
    update_weight: float = 0.0
    steps: int = 0
    samples: int = 0
    personal: Weights = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    """Why a client has no reply. It is `silent` if the client did not answer at all. A real one has a `site` name."""

    client: int
    reason: str
    diverged: bool = False
    silent: bool = False
    site: str | None = None

    @property
    def subject(self) -> str:
        """The client, as the start of a sentence."""
        return f"Site {self.site}" if self.site else f"Client {self.client}"

    def error(self) -> FlkitError:
        return FlkitError(f"{self.subject} failed. {self.reason}")

    def to_json(self) -> dict[str, int | str]:
        """Return the fields that a round's record keeps."""
        record: dict[str, int | str] = {"client": self.client, "reason": self.reason}
        return record | ({"site": self.site} if self.site else {})


class Federation(Protocol):
    """The clients, as the round loop reaches them."""

    def present(self, round_: int) -> list[int]:
        """Return the clients that can be reached in this round."""

    def exchange(self, requests: Sequence[Request]) -> Iterator[Reply | Failure]:
        """Yield an answer for each request, in their order, so that sums do not depend on who was quickest."""

    def select(self, clients: Iterable[int]) -> None:
        """Set these clients' state aside, since it belongs to the round that the run reports."""


class CentralScorer(Protocol):
    """Scoring at a server that has the data, which only a simulated one does."""

    def __call__(self, models: Sequence[Weights], split: str, clients: list[int] | None = None) -> list[MetricSums]:
        """Score whole models on a whole split, or on these clients' rows of it."""


def collect(federation: Federation, requests: Sequence[Request]) -> tuple[list[Reply], list[Failure]]:
    """Wait for all answers, and return the replies and the failures."""
    answers = list(federation.exchange(requests))
    replies = [answer for answer in answers if isinstance(answer, Reply)]
    return replies, [answer for answer in answers if isinstance(answer, Failure)]
