"""Scheduling a study's runs: which starts next, how many go at once, and how much time is left."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..options import RunOptions
from ..parallel.workers import ProcessPool, available_cores
from ..progress import ProgressDisplay, format_duration
from ..storage.run_folder import SUMMARY, RunFolder
from ..training.lockstep import Lockstep
from .adapter import CostEstimate, RunAdapter
from .cells import StudyCell
from .executors import LocalExecutor, RunExecutor
from .options import StudyOptions
from .outcomes import FAILURE, TIMING, RunOutcomes, record_failure

_LOCKSTEP_RUNS = 16  # It takes the clients of many runs to fill a GPU.
_DIED = "Its process died, most likely for lack of memory. Run the study again to retry it, with fewer --workers."


class Scheduler:
    """Keeps an executor busy with the runs that the given cells still lack."""

    def __init__(
        self,
        adapter: RunAdapter,
        options: StudyOptions,
        cells: list[StudyCell],
        specs: Mapping[str, RunOptions],
        folder: RunFolder,
    ) -> None:
        self._adapter = adapter
        self._options = options
        self._cells = cells
        self._specs = specs
        self._folder = folder
        self._outcomes = RunOutcomes(folder)
        self._display = ProgressDisplay(options.progress)
        self._slots = options.workers or available_cores()  # How many runs go at once.
        self._trials = dict.fromkeys(run for cell in cells for run in cell.trials)  # A set that keeps its order.
        self._costs: dict[str, CostEstimate] = {}
        self._started: set[str] = set()

    def announce(self) -> None:
        """Say how many runs are left and about how long they will take, if there are any."""
        expected = self._expected_runs()
        waiting = [run for run in expected if self._outcomes.status(run) in ("unfinished", "failed")]
        if not waiting:
            return
        seconds = sum(self._seconds_left(run, self._seconds_done(run)) for run in waiting) / self._slots
        duration = format_duration(seconds)
        line = f"Runs to do: {len(waiting)} of {len(expected)}, about {duration} with --workers {self._slots}."
        if any(self._cost(run).can_stop_early for run in waiting):
            line += " Those that can stop early may take more or less."
        self._display.say(line)

    def run(self, precisions: Mapping[str, str], cluster: RunExecutor | None) -> None:
        """Execute every missing run in its precision: on the cluster if there is one, and otherwise here."""
        for run in {run for cell in self._cells for run in cell.runs}:
            self._outcomes.folder(run).remove(FAILURE)  # A failure may not recur, whereas divergence would.
        unfinished = self._unfinished(self._expected_runs())
        if not unfinished:
            return
        with self._executor(unfinished, cluster) as executor:
            self._slots = self._options.workers or executor.capacity
            self.announce()
            self._folder.remove(SUMMARY)
            with self._display.drawn(), self._timed() as save_time:
                self._run_all(executor, precisions, save_time)

    @contextmanager
    def _executor(self, runs: set[str], cluster: RunExecutor | None) -> Iterator[RunExecutor]:
        """Open the executor that suits these runs."""
        if cluster:
            yield cluster
        elif all(self._cost(run).shares_stacks for run in runs):
            with Lockstep() as lockstep:
                yield LocalExecutor(self._adapter, lockstep, _LOCKSTEP_RUNS)
        else:
            # Each process on a GPU holds a CUDA context and a model of its own, so one per core would exhaust it.
            uses_gpu = any(self._cost(run).uses_gpu for run in runs)
            with ProcessPool() as pool:
                yield LocalExecutor(self._adapter, pool, 1 if uses_gpu else available_cores())

    def _run_all(self, executor: RunExecutor, precisions: Mapping[str, str], save_time: Callable[[], None]) -> None:
        """Start runs as slots become free, and show the progress, until none is left."""
        expected = self._expected_runs()
        unfinished = self._unfinished(expected)
        last_wave = len(unfinished) % self._slots
        done_earlier = {run: self._seconds_done(run) for run in unfinished}
        done_in_ended_runs = 0.0
        queue: list[str] = []
        while True:
            if not queue:  # Trials that have ended since may have settled which runs the tuned cells need.
                queue = self._startable_runs()
                expected = self._expected_runs()
                unfinished = self._unfinished(expected) | executor.running
            while queue and len(executor.running) < self._slots:
                run = self._pop_next(queue, executor.running)
                # The last few runs share the cores that would otherwise be idle.
                in_last_wave = len(unfinished - self._started) <= last_wave
                self._submit(executor, run, precisions[run], self._slots // last_wave if in_last_wave else 1)
            if not executor.running:
                return

            ended = executor.wait(seconds=0.5)
            for run in ended:
                if self._outcomes.status(run) == "unfinished":
                    record_failure(self._outcomes.folder(run), _DIED)
                done_in_ended_runs += self._seconds_done(run) - done_earlier.get(run, 0)
                unfinished.discard(run)
                save_time()

            done_so_far = done_earlier | {run: self._seconds_done(run) for run in executor.running}
            done_in_running = sum(done_so_far[run] - done_earlier.get(run, 0) for run in executor.running)
            remaining = sum(self._seconds_left(run, done_so_far.get(run, 0)) for run in unfinished)
            label = f"run {len(expected) - len(unfinished)}/{len(expected)}"
            self._show_progress(label, done_in_ended_runs + done_in_running, remaining, ended)

    def _show_progress(self, label: str, done: float, remaining: float, ended: list[str]) -> None:
        note = "; ".join(f"{run} {self._outcomes.status(run)}" for run in ended)
        self._display.update(label, done, remaining, note or None)
        for run in ended:
            message = self._outcomes.outcome(run).get("message")
            if message:
                self._display.say(f"{run}: {message}")

    def _expected_runs(self) -> list[str]:
        """Return the trials and each cell's run. Until a cell's trials have ended, its first choice stands in."""
        runs = dict(self._trials)
        for cell in self._cells:
            choice = cell.choices[0] if self._outcomes.awaits_trials(cell) else self._outcomes.best_choice(cell)
            if choice:
                runs[choice.run] = None
        return list(runs)

    def _unfinished(self, runs: list[str]) -> set[str]:
        return {run for run in runs if self._outcomes.status(run) == "unfinished"}

    def _startable_runs(self) -> list[str]:
        """Return the runs that can start now.

        Trials come first, since others wait for them. Then come the longest, so that the cores finish together.
        """
        choices = filter(None, map(self._outcomes.best_choice, self._cells))
        runs = self._trials | dict.fromkeys(choice.run for choice in choices)
        startable = [run for run in runs if run not in self._started and self._outcomes.status(run) == "unfinished"]
        return sorted(startable, key=lambda run: (run not in self._trials, -self._seconds_left(run, 0)))

    def _pop_next(self, queue: list[str], running: set[str]) -> str:
        """Take the first run that would gain nothing by waiting for a running one's rounds, or else the first."""
        busy_groups = {self._cost(run).prefix_group for run in running} - {""}
        run = next((run for run in queue if self._cost(run).prefix_group not in busy_groups), queue[0])
        queue.remove(run)
        return run

    def _submit(self, executor: RunExecutor, run: str, precision: str, workers: int) -> None:
        folder = self._outcomes.folder(run)
        settings = {"out": folder.path, "workers": workers, "report": False, "progress": False}
        executor.submit(run, self._specs[run].model_copy(update=settings), precision, folder)
        self._started.add(run)

    def _cost(self, run: str) -> CostEstimate:
        if run not in self._costs:
            self._costs[run] = self._adapter.estimate_cost(self._specs[run])
        return self._costs[run]

    def _seconds_done(self, run: str) -> float:
        """Estimate the work that a run has done, from the records that it has written."""
        records = list(self._outcomes.folder(run).path.glob("records/[0-9]*.json"))
        return len(records) * self._cost(run).seconds_per_record

    def _seconds_left(self, run: str, seconds_done: float) -> float:
        """Estimate the work that an unfinished run has left, which is never less than one record's."""
        cost = self._cost(run)
        return max(cost.records * cost.seconds_per_record - seconds_done, cost.seconds_per_record)

    @contextmanager
    def _timed(self) -> Iterator[Callable[[], None]]:
        """Add this command's time to that of earlier ones. Yields a function that stores the sum so far."""
        earlier_seconds = self._folder.read_json(TIMING)["seconds"] if self._folder.has(TIMING) else 0
        start_time = time.perf_counter()

        def save_time() -> None:
            seconds = earlier_seconds + time.perf_counter() - start_time
            self._folder.write_json(TIMING, {"seconds": seconds, "workers": self._slots})

        try:
            yield save_time
        finally:
            save_time()
