"""The worth study on tables, as users get it."""

from functools import cached_property
from typing import TYPE_CHECKING

from ....datasets.reporting.notes import event_findings, table_findings
from ....shared.reporting.overview import Overview
from ....shared.reporting.report import Section, write_report
from ....shared.storage.run_folder import Json
from ....shared.study.outcomes import RunOutcomes
from ...regression.families import family_of
from ..result import Study
from . import answer, report
from .options import KIND

if TYPE_CHECKING:
    import pandas as pd

_TITLE = "Is federating worth it?"


class WorthStudy(Study):
    """A cross-validation of each site alone, the federation and the pooled rows. Its estimates are `summary["worth"]`.

    In `table` and `runs` a cell is one of the models, and a seed is one repeat of the cross-validation. The
    folds' models are not kept: `open` and `history` give one ordinary run of each strategy, on a run's usual splits.

    Example:
        >>> study = horizontal.study("worth", dataset="sites", label="outcome")
        >>> study.summary["worth"]["sites"]["north"]["gain"]
    """

    kind = KIND

    @staticmethod
    def summary_of(manifest: Json, cells: list[Json]) -> Json:
        """Return the keys that the summary of every study has. A study without cells has not finished."""
        return {
            "status": "finished" if cells else "unfinished",
            "title": _TITLE,
            "quick": manifest["quick"],
            "counts": {"finished": len(cells), "diverged": 0, "failed": 0, "unfinished": int(not cells)},
            "seconds": 0,
            "workers": None,
            "cells": cells,
            "warnings": manifest["warnings"],
        }

    @property
    def estimates(self) -> "pd.DataFrame":
        """A table with one row for each site and each of its scores and differences, with intervals and verdicts.

        Example:
            >>> study.estimates.query("estimate == 'gain'")
        """
        return report.estimate_table(self.summary["worth"])

    @property
    def analysis(self) -> str:
        return ""

    @property
    def headline(self) -> tuple[str, ...]:
        return (f"test_{self.summary['worth']['metric']}",) if "worth" in self.summary else ()

    @cached_property
    def axes(self) -> list[str]:
        return ["strategy"]

    def run_summary(self, row: Json) -> Json:
        return super().run_summary(row) if row["run"] else {}

    def strategy_of(self, rows: list[Json]) -> str:
        return str(rows[0]["labels"]["strategy"])

    def overview(self) -> Overview:
        manifest = self.manifest
        warnings = [f"Warning: {sentence}" for sentence in self.summary["warnings"]]
        notes = _data_notes(manifest)
        if task_note := manifest["data"].get("task_note"):
            notes.append(task_note)
        if "worth" not in self.summary:
            plan = f"The study has no result yet. It takes {manifest['repeats']} repeats of {manifest['folds']} folds."
            left_out = f"Then it leaves out each of the {len(manifest['sites']):,} sites in turn."
            paragraphs = [f"{plan} {manifest.get('left_out_note') or left_out}", *warnings]
            return Overview(_TITLE, [["site"], *([name] for name in manifest["sites"])], notes, paragraphs)
        worth = self.summary["worth"]
        if self.summary["quick"]:
            notes.insert(0, "This is the quick version, with fewer folds and repeats and at most about 5,000 rows.")
        paragraphs = [*answer.answer(worth), *warnings]
        return Overview(_TITLE, answer.score_cells(worth), [answer.legend(worth), *notes], paragraphs)

    def sections(self) -> list[Section]:
        return report.sections(self.summary, self.manifest) if "worth" in self.summary else []

    def write_report(self) -> None:
        tables = {"estimates": self.estimates} if "worth" in self.summary else {}
        with self._files.locked(".report.lock", seconds=600):
            write_report(self._files, self.overview(), self.sections(), tables)

    def _read_summary(self) -> Json:
        self.manifest = self._dry_run_manifest or self._files.manifest(self.kind)
        self.outcomes = RunOutcomes(self._files)
        self.cells = []
        stored = None if self._dry_run_manifest else self._files.summary()
        return stored or self.summary_of(self.manifest, [])


def _data_notes(manifest: Json) -> list[str]:
    """Return the sentences on how the tables were read, and on where the study treats them otherwise than a run."""
    table = manifest["data"]["table"]
    # A run's note says that each site splits its rows alone, which the folds do not.
    notes = table_findings(table | {"across_sites": None}, [])
    notes += event_findings(manifest["data"])
    if shared := manifest.get("shared_patients"):
        notes.append(
            f"Patients who seem to be at several sites, by their ID or by copies of a row: {shared:,}. Each is in one "
            "fold at all sites, and no model is scored on a patient that it learned from."
        )
    model = manifest["spec"]["model"]
    if family_of(model) and any(column["gap"] for column in table["features"]["columns"]):
        notes.append(
            "Rows with missing values are kept, so that every patient is scored: a missing number counts as the "
            f"column's mean, and a term marks each missing value. A run of --model {model} leaves those rows out "
            "unless it has --missing indicator, so its scores can differ from these."
        )
    return notes
