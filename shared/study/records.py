"""Reading a study's folder, finished or not, as tables."""

from abc import abstractmethod
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..result import Result
from ..storage.run_folder import Json
from ..tasks.metrics import main_metric
from .cells import StudyCell
from .outcomes import TIMING, RunOutcomes
from .rows import finished
from .study_file import format_options

_STATUSES = ("finished", "diverged", "failed", "unfinished")


class SeedGroup(NamedTuple):
    """The rows of `summary["cells"]` that have the same part and labels, one per seed."""

    part: str
    labels: Json
    rows: list[Json]


class StudyRecords(Result):
    """What a study's folder holds. Reports are written from this, and `StudyResult` adds them.

    Attributes:
        cells: The cells that the study file asked for.
        outcomes: Reads how each run ended.
    """

    def __init__(self, folder: str | Path, dry_run_manifest: Json | None = None) -> None:
        """Open the folder. A dry run writes nothing, so it passes the manifest that it would have written."""
        self._dry_run_manifest = dry_run_manifest
        super().__init__(folder)

    @property
    @abstractmethod
    def headline(self) -> tuple[str, ...]:
        """The measures that the overview shows, the main one first."""

    @property
    def metric(self) -> str:
        """The metric by which the study follows its runs, which depends on their task."""
        summaries = (self.run_summary(row) for row in self.summary["cells"])
        metrics = (main_metric(summary["validation"]) for summary in summaries if "validation" in summary)
        return next(metrics, "accuracy")

    @abstractmethod
    def measures(self, summary: Json) -> Json:
        """Pick from a finished run's summary the numbers that go into the study's tables."""

    @cached_property
    def axes(self) -> list[str]:
        """The names of the axes of all parts."""
        return list(dict.fromkeys(axis for cell in self.cells for axis in cell.labels))

    @property
    def runs(self) -> pd.DataFrame:
        """A table with one row per cell and seed: its status, its measures, and its folder under runs/.

        Example:
            >>> study.runs.query("status == 'failed'")["message"]
        """
        rows = [{**row["measures"], **row["labels"], **row} for row in self.summary["cells"]]
        measures = [*self.headline, *(measure for row in rows for measure in row["measures"])]
        columns = ["part", *self.axes, "seed", "status", "tuned", *measures, "message", "run"]
        return pd.DataFrame(rows, columns=list(dict.fromkeys(columns)))

    @property
    def table(self) -> pd.DataFrame:
        """A table with one row per cell: how many seeds finished, and each measure's mean and standard deviation.

        Example:
            >>> study.table[["alpha", "seeds", "test_accuracy", "test_accuracy_std"]]
        """
        table = []
        for part, labels, rows in self.groups():
            measures = pd.DataFrame([row["measures"] for row in rows if row["measures"]])
            line = {"part": part, **dict.fromkeys(self.axes), **labels, "seeds": len(measures)}
            for measure in measures.columns:
                line[measure] = measures[measure].mean()
                line[f"{measure}_std"] = measures[measure].std()
            table.append(line)
        return pd.DataFrame(table)

    @property
    def tuning(self) -> pd.DataFrame:
        """A table with one row per value tried: its validation scores, and whether it was chosen.

        Example:
            >>> study.tuning.query("chosen")[["for", "values"]]
        """
        cells_by_trials: dict[tuple[str, ...], list[StudyCell]] = {}
        for cell in self.cells:
            if cell.trials:
                cells_by_trials.setdefault(tuple(cell.trials), []).append(cell)
        metrics = list(dict.fromkeys([self.metric, *self.tuning_metrics]))
        rows = []
        for first, *others in cells_by_trials.values():
            common_labels = {
                axis: label
                for axis, label in first.labels.items()
                if all(other.labels.get(axis) == label for other in others)
            }
            best = self.outcomes.best_choice(first)
            for place, choice in enumerate(first.choices):
                status = ", ".join(sorted(set(map(self.outcomes.status, choice.trials))))
                scores = [self.outcomes.score(choice, metric) for metric in metrics]
                values = format_options(choice.values)
                rows.append((format_options(common_labels), place, values, status, *scores, choice is best))
        score_columns = [f"validation_{metric}" for metric in metrics]
        return pd.DataFrame(rows, columns=["for", "place", "values", "status", *score_columns, "chosen"])

    @property
    def tuning_metrics(self) -> list[str]:
        """The validation metrics by which values were chosen. Cells differ in that only if their data does."""
        return list(dict.fromkeys(self.outcomes.tuning_metric(cell) for cell in self.cells if cell.trials))

    def groups(self) -> list[SeedGroup]:
        """Group the rows of `summary["cells"]` that differ only in their seed."""
        groups: dict[str, SeedGroup] = {}
        for row in self.summary["cells"]:
            key = repr((row["part"], row["labels"]))
            groups.setdefault(key, SeedGroup(row["part"], row["labels"], [])).rows.append(row)
        return list(groups.values())

    def first_finished_rows(self) -> list[Json]:
        """Return the first finished row of each group that has one."""
        return [row for group in self.groups() for row in finished(group.rows)[:1]]

    def run_summary(self, row: Json) -> Json:
        """Return the summary of the run behind a row of `summary["cells"]`. It is empty unless that has finished."""
        return self.outcomes.outcome(row["run"]) if row["status"] == "finished" else {}

    def headline_measures(self) -> list[str]:
        """Return the main measure, and those others of the headline that some run has."""
        found = {measure for row in self.summary["cells"] for measure in row["measures"]}
        main, *others = self.headline
        return [main, *(measure for measure in others if measure in found)]

    def _read_summary(self) -> Json:
        """Compute the summary from the runs' folders, so that it is current while the study is still running."""
        self.manifest = self._dry_run_manifest or self._files.manifest(self.kind)
        self.outcomes = RunOutcomes(self._files)
        self.cells = [StudyCell.from_json(cell) for cell in self.manifest["cells"]]
        rows = [self._row(cell) for cell in self.cells]
        counts = Counter(row["status"] for row in rows)
        timing = self._files.read_json(TIMING) if self._files.has(TIMING) else {"seconds": 0, "workers": None}
        return {
            "status": "unfinished" if counts["unfinished"] else "finished",
            "title": self.manifest["title"],
            "quick": self.manifest["quick"],
            "counts": {status: counts[status] for status in _STATUSES},
            "seconds": timing["seconds"],
            "workers": timing["workers"],
            "cells": rows,
        }

    def _row(self, cell: StudyCell) -> Json:
        choice = self.outcomes.best_choice(cell)
        outcome = self.outcomes.cell_outcome(cell)
        return {
            "part": cell.part,
            "labels": cell.labels,
            "seed": cell.seed,
            "status": outcome["status"],
            "tuned": format_options(choice.values) if choice else "",
            "measures": self.measures(outcome) if outcome["status"] == "finished" else {},
            "message": outcome.get("message", ""),
            "run": choice.run if choice else "",
        }
