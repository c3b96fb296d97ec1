"""Sharing first rounds between the runs of a study.

Runs that differ only in which clients are absent are identical until the first round in which attendance differs.
The first run to reach that round saves its records and checkpoint, a *prefix*, and the others start from a copy.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...shared.storage.run_folder import RunFolder, folder_name, record_name
from ..availability.attendance import Attendance
from ..experiment import Experiment
from .checkpoints import CHECKPOINT

_MAX_COMPARED_ROUNDS = 1000  # A run that stops early may ask for any number of rounds.
_ABSENCE_OPTIONS = ("available", "dropout", "remedy")


@dataclass(frozen=True)
class Scenario:
    """One run's schedule of absences.

    Attributes:
        family: A hash of the rest of the run's identity. Only runs of one family can share rounds.
        attendance: The clients that are present in each round.
        rounds: How many rounds the run asks for.
        remedy: The --remedy option, which acts only in rounds with an absence.
        absences: The --available and --dropout options, by which scenarios are compared.
    """

    family: str
    attendance: Attendance = field(compare=False)
    rounds: int
    remedy: str | None
    absences: tuple[tuple[str, ...], float]

    @classmethod
    def of(cls, experiment: Experiment) -> "Scenario":
        spec = experiment.spec
        rest = {key: value for key, value in experiment.identity().items() if key not in _ABSENCE_OPTIONS}
        absences = (tuple(spec.available), spec.dropout)
        return cls(folder_name("", rest, digits=16), experiment.attendance, spec.rounds, spec.remedy, absences)

    def common(self, other: "Scenario") -> int:
        """Return how many first rounds are the same in both scenarios."""
        last = min(self.rounds, other.rounds, _MAX_COMPARED_ROUNDS)
        for round_ in range(1, last + 1):
            if self._conditions(round_) != other._conditions(round_):
                return round_ - 1
        return last

    def name(self, rounds: int) -> str:
        """Return the folder name of the prefix of so many rounds, which is the same for all runs that share it."""
        history = [self._conditions(round_) for round_ in range(1, rounds + 1)]
        return folder_name(str(rounds), {self.family: history}, digits=16)

    def _conditions(self, round_: int) -> tuple[list[int], str | None]:
        """Return who is present in a round, and the remedy if it is in effect."""
        present = self.attendance(round_)
        anyone_absent = len(present) < self.attendance.clients
        return present, self.remedy if anyone_absent else None


@dataclass(frozen=True)
class Prefixes:
    """The prefixes that one run shares with others.

    Attributes:
        folders: Where each prefix is kept, by its number of rounds. A folder exists once some run has saved it.
    """

    folders: dict[int, Path] = field(default_factory=dict)

    def restore_longest(self, folder: RunFolder) -> None:
        """Copy the longest prefix that has been saved, if any, into a new run's folder."""
        saved = [rounds for rounds, path in self.folders.items() if path.exists()]
        if saved:
            longest = max(saved)
            _copy_rounds(RunFolder(self.folders[longest]), folder, longest)

    def save_if_shared(self, folder: RunFolder, rounds: int) -> None:
        """Save the state of a run that has just finished so many rounds, if another run can start from it."""
        path = self.folders.get(rounds)
        if not path or path.exists():
            return
        # A client's failure is in no schedule, so the other run might not have had it.
        if any("failures" in folder.read_json(record_name(round_))["round"] for round_ in range(rounds + 1)):
            return
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        _copy_rounds(folder, RunFolder(draft), rounds)
        with suppress(OSError):  # Another run has saved it first.
            draft.rename(path)
        shutil.rmtree(draft, ignore_errors=True)


def _copy_rounds(source: RunFolder, target: RunFolder, last: int) -> None:
    """Copy the records up to round `last`, and then the checkpoint, which must never be there without them."""
    for name in (*map(record_name, range(last + 1)), CHECKPOINT):
        target.write(name, source.read(name))
