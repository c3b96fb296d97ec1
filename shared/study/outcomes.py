"""The status of each run of a study, and the winner of each tuning, read from the study's folder alone."""

from statistics import fmean

from ..errors import InputError
from ..storage.run_folder import SUMMARY, Json, RunFolder
from ..tasks.metrics import merit
from .cells import StudyCell, TuningChoice

FAILURE = "failure.json"  # In a run's folder.
TIMING = "timing.json"  # In the study's folder.


class RunOutcomes:
    """Reads how a study's runs ended. A status is "finished", "diverged", "failed" or "unfinished"."""

    def __init__(self, study_folder: RunFolder) -> None:
        self._study_folder = study_folder
        self._summaries: dict[str, Json] = {}  # A summary never changes, whereas a failed run may be tried again.

    def folder(self, run: str) -> RunFolder:
        """Return the folder of the run with this name."""
        return RunFolder(self._study_folder.path / "runs" / run)

    def outcome(self, run: str) -> Json:
        """Return the summary of a finished run, or else a dictionary with its status and any message."""
        if run in self._summaries:
            return self._summaries[run]
        folder = self.folder(run)
        try:
            if folder.has(SUMMARY):
                self._summaries[run] = folder.read_json(SUMMARY)
                return self._summaries[run]
            return folder.read_json(FAILURE) if folder.has(FAILURE) else {"status": "unfinished"}
        except InputError:
            return {"status": "failed", "message": f"Its records are damaged. Delete {folder.path} to run it anew."}

    def status(self, run: str) -> str:
        """Return a run's status."""
        return str(self.outcome(run)["status"])

    def precision(self, run: str) -> str | None:
        """Return the precision in which a run was begun, or None if it has recorded none."""
        try:
            plan = self.folder(run).manifest().get("plan", {})
        except InputError:
            return None
        return str(plan["precision"]) if "precision" in plan else None

    def tuning_metric(self, cell: StudyCell) -> str:
        """Return the validation metric by which a cell is tuned: the one by which its trials selected their round."""
        specs = (self.outcome(run)["spec"] for run in cell.trials if self.status(run) == "finished")
        return next((spec.get("select_by") or "accuracy" for spec in specs), "accuracy")

    def score(self, choice: TuningChoice, metric: str) -> float | None:
        """Return the mean validation score of a choice's trials, or None unless all have finished with that metric."""
        scores = [self.outcome(run).get("validation", {}).get(metric) for run in choice.trials]
        return None if None in scores else fmean(scores)

    def awaits_trials(self, cell: StudyCell) -> bool:
        """Return whether some of a cell's tuning trials have yet to end."""
        return any(self.status(run) == "unfinished" for run in cell.trials)

    def best_choice(self, cell: StudyCell) -> TuningChoice | None:
        """Return the first of a cell's best choices, or None if a trial is open or failed, or if all diverged."""
        if not cell.trials:
            return cell.choices[0]
        if self.awaits_trials(cell) or self._failed_trial(cell):
            return None
        metric = self.tuning_metric(cell)
        scored = [(choice, score) for choice in cell.choices if (score := self.score(choice, metric)) is not None]
        best = max(scored, key=lambda pair: merit({metric: pair[1]}, metric), default=None)
        return best[0] if best else None

    def cell_outcome(self, cell: StudyCell) -> Json:
        """Return the outcome of the run that gives a cell its result."""
        choice = self.best_choice(cell)
        if choice:
            return self.outcome(choice.run)
        if self.awaits_trials(cell):
            return {"status": "unfinished"}
        if trial := self._failed_trial(cell):
            return {"status": "failed", "message": f"Its tuning trial {trial} failed. {self.outcome(trial)['message']}"}
        return {"status": "failed", "message": "No value of its grid finished its trials."}

    def _failed_trial(self, cell: StudyCell) -> str | None:
        """Return a trial that crashed. Unlike divergence, that says nothing of its value, which may be the best."""
        return next((run for run in cell.trials if self.status(run) == "failed"), None)


def record_failure(run_folder: RunFolder, message: str) -> None:
    """Mark a run as failed."""
    run_folder.write_json(FAILURE, {"status": "failed", "message": message})
