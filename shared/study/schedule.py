"""Keeping a run of a study going on each core, until all have ended."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..options import RunOptions
from ..parallel.workers import available_cores
from ..progress import ProgressDisplay, clock
from ..storage.run_folder import SUMMARY, RunFolder
from .cells import Cell
from .executors import Hands, fail, hired
from .options import StudyOptions
from .status import FAILURE, TIMING, Ledger
from .subject import Effort, Subject

_DIED = "Its process died, most likely for lack of memory. Run the study again to retry it, with fewer --workers."


@dataclass
class Schedule:
    subject: Subject
    options: StudyOptions
    cells: list[Cell]
    specs: dict[str, RunOptions]
    folder: RunFolder

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.folder)
        self.cores = self.options.workers or available_cores()
        self.display = ProgressDisplay(self.options.progress)
        self.efforts = dict[str, Effort]()
        self.trials = dict.fromkeys(run for cell in self.cells for run in cell.trials)

    def announce(self) -> None:
        """Say how long the work will take, if there is any."""
        foreseen = self._foreseen()
        waiting = [run for run in foreseen if self.ledger.status(run) in ("unfinished", "failed")]
        seconds = sum(self._remaining(run, self._spent(run)) for run in waiting) / self.cores
        guess = " Those that can stop early may take more or less." * any(self._effort(r).guessed for r in waiting)
        if waiting:
            count = f"{len(waiting)} of {len(foreseen)}"
            self.display.say(f"Runs to do: {count}, about {clock(seconds)} with --workers {self.cores}.{guess}")

    def run(self) -> None:
        for run in {run for cell in self.cells for run in cell.runs}:
            self.ledger.files(run).remove(FAILURE)  # A failure may pass, unlike divergence.
        if due := [run for run in self._foreseen() if self.ledger.status(run) == "unfinished"]:
            in_step = all(self._effort(run).share_stacks for run in due)
            with hired(self.subject, self.options.ray, self.display.say, in_step=in_step) as crew:
                self.cores = self.options.workers or crew.cores
                self.announce()
                self.folder.remove(SUMMARY)
                self._drive(crew)

    def _foreseen(self) -> list[str]:
        """The trials and each cell's run. Until a cell is tuned, its first choice stands in."""
        cells = [cell for cell in self.cells if self.ledger.chosen(cell) or self.ledger.untuned(cell)]
        return list(self.trials | dict.fromkeys((self.ledger.chosen(cell) or cell.choices[0]).run for cell in cells))

    def _ready(self, started: set[str]) -> deque[str]:
        """Trials first, since others wait for them. Then the longest, so that the cores finish together."""
        runs = self.trials | dict.fromkeys(choice.run for cell in self.cells if (choice := self.ledger.chosen(cell)))
        ready = [run for run in runs if run not in started and self.ledger.status(run) == "unfinished"]
        return deque(sorted(ready, key=lambda r: (r not in self.trials, -self._remaining(r, 0))))

    def _drive(self, crew: Hands) -> None:
        started: set[str] = set()
        queue = deque[str]()
        foreseen = self._foreseen()
        left = {run for run in foreseen if self.ledger.status(run) == "unfinished"}
        last_wave = len(left) % self.cores
        resumed = {run: self._spent(run) for run in left}
        display = self.display
        done = 0.0
        with display.drawn(), self._timed() as note_time:
            while True:
                if not queue:
                    queue = self._ready(started)
                    foreseen = self._foreseen()
                    left = {run for run in foreseen if self.ledger.status(run) == "unfinished"} | crew.names
                while queue and len(crew.names) < self.cores:
                    busy = {self._effort(run).family for run in crew.names} - {""}
                    queue.remove(run := next((r for r in queue if self._effort(r).family not in busy), queue[0]))
                    # The last few runs share out the cores that would stand idle.
                    self._start(crew, run, self.cores // last_wave if len(left - started) <= last_wave else 1)
                    started.add(run)
                if not crew.names:
                    return
                ended = crew.wait(seconds=0.5)
                for run in ended:
                    if self.ledger.status(run) == "unfinished":
                        fail(self.ledger.files(run), _DIED)
                    done = done + self._spent(run) - resumed.get(run, 0)
                    left = left - {run}
                    note_time()
                going = {run: self._spent(run) for run in crew.names}
                ahead = sum(self._remaining(run, going.get(run, resumed.get(run, 0))) for run in left)
                note = "; ".join(f"{run} {self.ledger.status(run)}" for run in ended)
                behind = done + sum(spent - resumed.get(run, 0) for run, spent in going.items())
                display.update(f"run {len(foreseen) - len(left)}/{len(foreseen)}", behind, ahead, note or None)
                for run in ended:
                    if message := self.ledger.outcome(run).get("message"):
                        display.say(f"{run}: {message}")

    def _start(self, crew: Hands, run: str, workers: int) -> None:
        files = self.ledger.files(run)
        quiet = {"out": files.path, "workers": workers, "report": False, "progress": False}
        crew.take(run, self.specs[run].model_copy(update=quiet), files)

    def _effort(self, run: str) -> Effort:
        if run not in self.efforts:
            self.efforts[run] = self.subject.effort(self.specs[run])
        return self.efforts[run]

    def _spent(self, run: str) -> float:
        return len(list(self.ledger.files(run).path.glob("records/[0-9]*.json"))) * self._effort(run).seconds

    def _remaining(self, run: str, spent: float) -> float:
        effort = self._effort(run)
        return max(effort.records * effort.seconds - spent, effort.seconds)

    @contextmanager
    def _timed(self) -> Iterator[Callable[[], None]]:
        """Adds up the time of all the commands that worked on the study."""
        before = self.folder.read_json(TIMING)["seconds"] if self.folder.has(TIMING) else 0
        began = time.perf_counter()

        def note_time() -> None:
            self.folder.write_json(TIMING, {"seconds": before + time.perf_counter() - began, "workers": self.cores})

        try:
            yield note_time
        finally:
            note_time()
