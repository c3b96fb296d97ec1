"""Runs that differ only in who is there later on have the same first rounds, which a study computes once."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...shared.storage.run_folder import RunFolder, folder_name, record_name
from ..availability.attendance import Attendance
from ..experiment import Experiment
from .checkpoints import CHECKPOINT

_MOST_ROUNDS = 1000  # A run that stops early may ask for any number.


@dataclass(frozen=True)
class Scenario:
    """All that a run's rounds depend on. Those of one `family` are alike in all else."""

    family: str
    attendance: Attendance = field(compare=False)
    rounds: int
    remedy: str | None
    absences: tuple[tuple[str, ...], float]

    @classmethod
    def of(cls, experiment: Experiment) -> "Scenario":
        spec = experiment.spec
        alike = {k: v for k, v in experiment.identity().items() if k not in ("available", "dropout", "remedy")}
        absences = (tuple(spec.available), spec.dropout)
        return cls(folder_name("", alike, digits=16), experiment.attendance, spec.rounds, spec.remedy, absences)

    def common(self, other: "Scenario") -> int:
        """How many rounds the two have in common."""
        last = min(self.rounds, other.rounds, _MOST_ROUNDS)
        return next((round_ for round_ in range(last) if self._at(round_ + 1) != other._at(round_ + 1)), last)

    def name(self, rounds: int) -> str:
        """Of the state after so many rounds."""
        return folder_name(str(rounds), {self.family: [self._at(round_ + 1) for round_ in range(rounds)]}, digits=16)

    def _at(self, round_: int) -> tuple[list[int], str | None]:
        present = self.attendance(round_)
        return present, self.remedy if len(present) < self.attendance.clients else None


@dataclass(frozen=True)
class Prefixes:
    """`forks` has, for each round after which another run parts from this one, where that state is kept."""

    forks: dict[int, Path] = field(default_factory=dict)

    def take(self, folder: RunFolder) -> None:
        """Start a new run from the longest prefix that another has left."""
        if round_ := max((round_ for round_, path in self.forks.items() if path.exists()), default=0):
            _copy(RunFolder(self.forks[round_]), folder, round_)

    def leave(self, folder: RunFolder, round_: int) -> None:
        path = self.forks.get(round_)
        if not path or path.exists():
            return
        # A client's failure is in no schedule, so the other run might not have had it.
        if not any("failures" in folder.read_json(record_name(r))["round"] for r in range(round_ + 1)):
            draft = path.with_name(f"{path.name}.{os.getpid()}")
            _copy(folder, RunFolder(draft), round_)
            with suppress(OSError):  # Another run was first.
                draft.rename(path)
            shutil.rmtree(draft, ignore_errors=True)


def _copy(source: RunFolder, target: RunFolder, last: int) -> None:
    for name in (*map(record_name, range(last + 1)), CHECKPOINT):
        target.write(name, source.read(name))
