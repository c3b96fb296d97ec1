"""A horizontal study as users get it. Its file's `analysis` picks the overview and the report."""

import json
from functools import cached_property

import pandas as pd

from ...datasets.reporting.notes import event_findings, table_findings
from ...datasets.scaling import scaling_note
from ...shared.reporting.overview import Overview
from ...shared.reporting.report import Section
from ...shared.storage.run_folder import Json
from ...shared.study.overview import score_table, study_overview
from ...shared.study.result import StudyResult
from ..reporting.findings import sites
from . import baselines, stopping
from .course.report import CourseReport
from .failures import report as failures
from .failures import risk, verdicts
from .failures.settings import find_settings
from .figures import curves_section, strategy_colours
from .records import FAILURE_ANALYSES, HorizontalStudyRecords


class Study(HorizontalStudyRecords, StudyResult):
    """A horizontal study, finished or not: its tables, its runs and its report.

    Example:
        >>> study = horizontal.study("worth", dataset="digits", quick=True)
        >>> study.table[["strategy", "test_accuracy"]]
    """

    @property
    def findings(self) -> pd.DataFrame:
        """For the failures study, a table with one row per finding and setting: its effect and its verdict.

        Example:
            >>> horizontal.study("failures", quick=True).findings[["claim", "verdict"]]
        """
        return pd.DataFrame(self.summary.get("findings", []))

    @property
    def risk(self) -> pd.DataFrame:
        """For the failures and risk studies, a table with one row per participant and setting.

        Example:
            >>> horizontal.study("risk", dataset="digits").risk.nlargest(1, "macro_f1_loss")
        """
        return pd.DataFrame(self.summary.get("risk", []))

    def colour(self, rows: list[Json]) -> str | None:
        return self._colours.get(self.strategy_of(rows) or "")

    def overview(self) -> Overview:
        if self.analysis in FAILURE_ANALYSES:
            table, findings = failures.overview(self, self._settings)
        elif self.analysis == "course":
            table, findings = self._course.overview()
        elif self.analysis == "stopping":
            table, findings = stopping.overview(self)
        else:
            table = score_table(self)
            findings = baselines.findings(self)
        return study_overview(self, table, findings + self._warnings())

    def sections(self) -> list[Section]:
        if self.analysis in FAILURE_ANALYSES:
            return failures.sections(self, self._settings)
        if self.analysis == "course":
            return self._course.sections()
        first = stopping.sections(self) if self.analysis == "stopping" else baselines.sections(self)
        return [*first, *super().sections(), curves_section(self)]

    def _warnings(self) -> list[str]:
        """Return what any analysis must pass on: failed clients, and notes such as that a column leaks the label."""
        warnings = []
        cells = sum("client_failures" in row["measures"] for row in self.summary["cells"])
        if cells:
            warnings.append(
                f"In {cells} of the finished cells a client raised or diverged, and the run went on without it."
            )
        for row in self.first_finished_rows():
            data = self.outcomes.folder(row["run"]).manifest()["data"]
            warnings += [f"Warning: {sentence}" for sentence in self.run_summary(row).get("warnings", [])]
            warnings += event_findings(data)
            warnings += [scaling_note(data), *table_findings(data.get("table"), sites(self.run_summary(row)))]
        return list(dict.fromkeys(warnings))

    def _read_summary(self) -> Json:
        """Add the tables of the failure analyses, which are part of the stored summary."""
        summary = super()._read_summary()
        if self.analysis in FAILURE_ANALYSES:
            self._settings = find_settings(self, summary["cells"])
            summary["findings"] = verdicts.judge_findings(self._settings) if self.analysis == "failures" else []
            summary["risk"] = [
                {"setting": setting.name} | row
                for setting in self._settings
                for row in json.loads(risk.risk_table(setting).to_json(orient="records"))  # This turns NaN into None.
            ]
        return summary

    @cached_property
    def _course(self) -> CourseReport:
        return CourseReport(self)

    @cached_property
    def _colours(self) -> dict[str, str]:
        return strategy_colours(self)
