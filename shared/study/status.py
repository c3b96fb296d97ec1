"""How each run of a study stands, read from the folder alone."""

from statistics import fmean

from ..errors import InputError
from ..storage.run_folder import SUMMARY, Json, RunFolder
from .cells import Cell, Choice

FAILURE = "failure.json"
TIMING = "timing.json"


class Ledger:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._ended: dict[str, Json] = {}

    def files(self, run: str) -> RunFolder:
        return RunFolder(self._folder.path / "runs" / run)

    def outcome(self, run: str) -> Json:
        """The summary of a run that is "finished", or else its status and any message."""
        if run in self._ended:
            return self._ended[run]
        files = self.files(run)
        try:
            if files.has(SUMMARY):
                return self._ended.setdefault(run, files.read_json(SUMMARY))
            return files.read_json(FAILURE) if files.has(FAILURE) else {"status": "unfinished"}
        except InputError:
            return {"status": "failed", "message": f"Its records are damaged. Delete {files.path} to run it anew."}

    def status(self, run: str) -> str:
        return str(self.outcome(run)["status"])

    def score(self, choice: Choice) -> float | None:
        """The mean validation accuracy of the trials, if all have finished."""
        if any(self.status(run) != "finished" for run in choice.trials):
            return None
        return fmean(self.outcome(run)["validation"]["accuracy"] for run in choice.trials)

    def untuned(self, cell: Cell) -> bool:
        return any(self.status(run) == "unfinished" for run in cell.trials)

    def chosen(self, cell: Cell) -> Choice | None:
        """The first of the best choices, once all trials have ended and one choice has a score."""
        if not cell.trials:
            return cell.choices[0]
        if self.untuned(cell):
            return None
        scored = [choice for choice in cell.choices if self.score(choice) is not None]
        return max(scored, key=lambda choice: self.score(choice) or 0, default=None)

    def cell_outcome(self, cell: Cell) -> Json:
        if choice := self.chosen(cell):
            return self.outcome(choice.run)
        if self.untuned(cell):
            return {"status": "unfinished"}
        return {"status": "failed", "message": "No value of its grid finished its trials."}
