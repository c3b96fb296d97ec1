"""Carrying out a study: check every cell, then keep a run going on each core until all have ended."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..errors import DivergedError, FlkitError, InputError, describe
from ..options import RunOptions
from ..progress import Display, clock
from ..records import MANIFEST, SUMMARY, Json, RunFolder, claim, folder_name
from ..workers import Crew, available_cores
from .cells import Cell, Planner
from .design import Design
from .ledger import FAILURE, TIMING, Ledger
from .options import StudyOptions
from .result import Study
from .subject import Effort, Subject

Outcome = TypeVar("Outcome", bound=Study)
_DIED = "Its process died, most likely for lack of memory. Run the study again to retry it, with fewer --workers."


def run_study(subject: Subject, path: Path, given: dict[str, Any], result: type[Outcome]) -> Outcome:
    """`given` has the study's own options, and those of a run, which override the file."""
    given = {name: value for name, value in given.items() if value is not None}
    options = StudyOptions.build({name: v for name, v in given.items() if name in StudyOptions.model_fields})
    overrides = {name: value for name, value in given.items() if name not in StudyOptions.model_fields}
    design = Design.read(path, quick=options.quick)
    planner = Planner(subject, design, path.absolute().parent, overrides, options.seed)
    cells = planner.cells()
    details = {
        "title": design.title or path.stem,
        "analysis": design.analysis,
        "quick": options.quick,
        "cells": [asdict(cell) for cell in cells],
    }
    label, identity = path.stem + "-quick" * options.quick, {"quick": options.quick}
    out = options.out or _default_folder(label, cells)
    with claim(out, kind=result.kind, label=label, identity=identity, details=details) as folder:
        manifest = folder.manifest()
        if not _extends(cells, manifest):
            raise InputError(
                f"{out} holds another study: some of its runs are not in this one, or their data or code has changed. "
                "Choose another --out."
            )
        folder.write_json(MANIFEST, manifest | details)
        subject.furnish(next(iter(planner.specs.values())), design.analysis, folder.path)
        _Work(subject, options, cells, planner.specs, folder).do()
        study = result(folder.path)
        folder.write_json(SUMMARY, study.summary)
        if options.report and not options.dry_run:
            study.write_report()
    if not options.dry_run and not study.summary["counts"]["finished"]:
        raise FlkitError(f"No cell of the study in {out} finished. The first: {study.summary['cells'][0]['message']}")
    return study


def _runs(cells: Iterable[Cell]) -> set[str]:
    return {run for cell in cells for choice in cell.choices for run in (choice.run, *choice.trials)}


def _extends(cells: list[Cell], manifest: Json) -> bool:
    return _runs(cells) >= _runs(map(Cell.from_json, manifest["cells"]))


def _default_folder(label: str, cells: list[Cell]) -> Path:
    """That of an earlier form of the study if this one only adds to it, so that a new seed costs only itself."""
    own = Path("runs") / folder_name(label, {"runs": sorted(_runs(cells))})
    for earlier in [] if own.exists() else sorted(own.parent.glob(own.name[:-8] + "?" * 8)):
        with suppress(InputError, KeyError):
            if _extends(cells, RunFolder(earlier).manifest()):
                return earlier
    return own


@dataclass
class _Work:
    subject: Subject
    options: StudyOptions
    cells: list[Cell]
    specs: dict[str, RunOptions]
    folder: RunFolder

    def __post_init__(self) -> None:
        self.ledger, self.cores = Ledger(self.folder), self.options.workers or available_cores()
        self.efforts: dict[str, Effort] = {}

    def do(self) -> None:
        display = Display(self.options.progress)
        if not self.options.dry_run:
            for run in self.specs:
                self.ledger.files(run).remove(FAILURE)  # A failure may pass, unlike divergence.
        waiting = [run for run in self._foreseen() if self.ledger.status(run) == "unfinished"]
        if not waiting:
            return
        seconds = sum(self._effort(run).records * self._effort(run).seconds - self._spent(run) for run in waiting)
        guess = " Those that can stop early may take more or less." * any(self._effort(r).guessed for r in waiting)
        display.say(
            f"{len(self.cells)} cells need {len(self._foreseen())} runs, of which {len(waiting)} are to do: about "
            f"{clock(max(seconds, 0) / self.cores)} with {self.cores} workers.{guess}"
        )
        if not self.options.dry_run:
            self.folder.remove(SUMMARY)
            self._drive(display)

    def _foreseen(self) -> list[str]:
        """The trials and each cell's run. Until a cell is tuned, its first choice stands in."""
        trials = [run for cell in self.cells for choice in cell.choices for run in choice.trials]
        cells = [cell for cell in self.cells if self.ledger.chosen(cell) or self.ledger.untuned(cell)]
        return list(dict.fromkeys([*trials, *((self.ledger.chosen(cell) or cell.choices[0]).run for cell in cells)]))

    def _ready(self, started: set[str]) -> deque[str]:
        """Trials first, since others wait for them. Then the longest, so that the cores finish together."""
        trials = dict.fromkeys(run for cell in self.cells for choice in cell.choices for run in choice.trials)
        runs = trials | dict.fromkeys(choice.run for cell in self.cells if (choice := self.ledger.chosen(cell)))
        ready = [run for run in runs if run not in started and self.ledger.status(run) == "unfinished"]
        return deque(sorted(ready, key=lambda r: (r not in trials, -self._effort(r).records * self._effort(r).seconds)))

    def _drive(self, display: Display) -> None:
        started: set[str] = set()
        queue, foreseen = deque[str](), self._foreseen()
        left = {run for run in foreseen if self.ledger.status(run) == "unfinished"}
        last_wave, resumed = len(left) % self.cores, {run: self._spent(run) for run in left}
        done = 0.0
        with Crew() as crew, display.drawn(), self._timed() as note_time:
            while True:
                if not queue:
                    queue, foreseen = self._ready(started), self._foreseen()
                    left = {run for run in foreseen if self.ledger.status(run) == "unfinished"} | crew.names
                while queue and len(crew.names) < self.cores:
                    # The last few runs share out the cores that would stand idle.
                    self._start(crew, queue[0], self.cores // last_wave if len(left - started) <= last_wave else 1)
                    started.add(queue.popleft())
                if not crew.names:
                    return
                ended = crew.wait(seconds=0.5)
                for run in ended:
                    if self.ledger.status(run) == "unfinished":
                        _fail(self.ledger.files(run), _DIED)
                    done, left = done + self._spent(run) - resumed.get(run, 0), left - {run}
                    note_time()
                going = {run: self._spent(run) for run in crew.names}
                ahead = sum(self._remaining(run, going.get(run, resumed.get(run, 0))) for run in left)
                note = "; ".join(f"{run} {self.ledger.status(run)}" for run in ended)
                behind = done + sum(spent - resumed.get(run, 0) for run, spent in going.items())
                display.update(f"run {len(foreseen) - len(left)}/{len(foreseen)}", behind, ahead, note or None)
                for run in ended:
                    if message := self.ledger.outcome(run).get("message"):
                        display.say(f"{run}: {message}")

    def _start(self, crew: Crew, run: str, workers: int) -> None:
        files = self.ledger.files(run)
        quiet = {"out": files.path, "workers": workers, "report": False, "progress": False}
        crew.start(run, partial(_attempt, self.subject, self.specs[run].model_copy(update=quiet), files))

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
    def _timed(self) -> Iterator[Any]:
        """Adds up the time of all the commands that worked on the study."""
        before = self.folder.read_json(TIMING)["seconds"] if self.folder.has(TIMING) else 0
        began = time.perf_counter()

        def note_time() -> None:
            self.folder.write_json(TIMING, {"seconds": before + time.perf_counter() - began, "workers": self.cores})

        try:
            yield note_time
        finally:
            note_time()


def _attempt(subject: Subject, spec: RunOptions, files: RunFolder) -> None:
    """In a process of its own, which leaves its outcome in the run's folder."""
    try:
        subject.execute(spec)
    except DivergedError as error:
        files.write_json(SUMMARY, {"status": "diverged", "message": str(error)})
    except Exception as error:
        _fail(files, str(error) if isinstance(error, FlkitError) else describe(error))


def _fail(files: RunFolder, message: str) -> None:
    files.write_json(FAILURE, {"status": "failed", "message": message})
