"""Following a validation score: which round was best, and when to stop."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Watch:
    best_score: float = -1.0
    best_round: int = 0
    last_round: int = 0

    def after(self, round_: int, score: float) -> "Watch":
        """A tie goes to the earlier round."""
        if score > self.best_score:
            return Watch(score, round_, round_)
        return Watch(self.best_score, self.best_round, round_)

    def exhausted(self, patience: int | None) -> bool:
        return patience is not None and self.last_round - self.best_round >= patience

    def selected(self, select: str) -> int:
        return self.best_round if select == "best" else self.last_round
