"""Following a validation score: which round was best, and when to stop."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Watch:
    best_score: float = -1.0
    lowest_loss: float = math.inf
    best_round: int = 0
    progress_round: int = 0
    last_round: int = 0

    def after(self, round_: int, score: float, loss: float = math.inf) -> "Watch":
        """A tie goes to the earlier round. Given a `loss`, a new low is progress too, and breaks the tie."""
        fell = loss < self.lowest_loss and self.best_score < 1
        watch = replace(self, last_round=round_, lowest_loss=min(loss, self.lowest_loss))
        if score > self.best_score or (score == self.best_score and fell):
            return replace(watch, best_score=score, best_round=round_, progress_round=round_)
        return replace(watch, progress_round=round_) if fell else watch

    def exhausted(self, patience: int | None) -> bool:
        return patience is not None and self.last_round - self.progress_round >= patience

    def selected(self, select: str) -> int:
        return self.best_round if select == "best" else self.last_round
