"""A horizontal study: what it measures in a run, and which report it gets."""

import json
from collections.abc import Mapping
from functools import cached_property
from statistics import fmean

import numpy as np
import pandas as pd

from ...datasets.reporting.notes import table_findings
from ...shared.options import RunOptions
from ...shared.reporting.overview import Overview
from ...shared.reporting.report import Section
from ...shared.storage.run_folder import Json
from ...shared.study import result
from ...shared.study.cells import Cell
from ...shared.study.rows import finished
from ..reporting.findings import sites
from ..result import Run
from . import course, stopping, worth
from .answer import Answer
from .failures import report as failures
from .failures import risk, verdicts
from .failures.settings import Setting, settings
from .figures import colour_of, curves_section
from .grid import Grid

_BOTH_WAYS = ("accuracy_all", "accuracy_present", "macro_f1_all", "macro_f1_present")


class Study(result.Study):
    kind = "horizontal study"
    headline = ("test_accuracy", "personalized_accuracy", "validation_accuracy", "rounds_run")

    @classmethod
    def needed(cls, analysis: str, cells: list[Cell], specs: Mapping[str, RunOptions]) -> list[Cell]:
        return risk.dealt_alike(cells, specs) if analysis == "risk" else cells

    def measures(self, summary: Json) -> Json:
        """`test_accuracy` is always on the common test set, or a personalized strategy would be flattered."""
        personalized = "global_test" in summary
        test = summary["global_test" if personalized else "test"]
        own = [client["test_accuracy"] for client in summary["clients"] if client["test_rows"]]
        curve = [row["validation_accuracy"] for row in summary["history"][1:]]
        late = np.diff(curve[len(curve) // 2 :])
        failures = sum(len(row.get("failures", [])) for row in summary["history"])
        reported = summary["history"][summary["best_round"]]
        absences = self._of_failures or any(row.get("absent") for row in summary["history"])
        return {
            **{f"test_{name}": value for name, value in test.items()},
            **({"personalized_accuracy": summary["test"]["accuracy"]} if personalized else {}),
            "validation_accuracy": summary["validation"]["accuracy"],
            **_lone_clients(summary),
            **({key: reported[key] for key in _BOTH_WAYS if key in reported} if absences else {}),
            "mean_client_accuracy": fmean(own),
            "worst_client_accuracy": min(own),
            **({"jitter": float(late.std())} if len(late) > 1 else {}),
            **summary["skew"],
            **{name: summary[name] for name in ("rounds_run", "best_round", "samples", "seconds")},
            "bytes": sum(summary["bytes"].values()),
            **({"client_failures": failures} if failures else {}),
        }

    @property
    def history(self) -> pd.DataFrame:
        """A row a finished cell, seed and round."""
        return pd.DataFrame(
            {**step, "part": row["part"], **row["labels"], "seed": row["seed"]}
            for row in self.summary["cells"]
            for step in self.outcome(row).get("history", [])
        )

    @property
    def findings(self) -> pd.DataFrame:
        """Of the failures study: a row a finding and setting, with its effect and its verdict."""
        return pd.DataFrame(self.summary.get("findings", []))

    @property
    def risk(self) -> pd.DataFrame:
        """Of the failures and risk studies: a row a participant and setting."""
        return pd.DataFrame(self.summary.get("risk", []))

    def open(self, run: str) -> Run:
        """One of the runs, by its name in `runs["run"]`."""
        return Run(self.ledger.files(run).path)

    def colour(self, rows: list[Json]) -> str | None:
        specs = [self.outcome(row)["spec"] for row in finished(rows)]
        return colour_of(specs[0]["strategy"]) if specs else None

    def framed(self, cells: list[list[str]], findings: list[str]) -> Overview:
        troubled = sum("client_failures" in row["measures"] for row in self.summary["cells"])
        warning = f"In {troubled} of the finished cells a client raised or blew up, and the run went on without it."
        return super().framed(cells, findings + [warning] * bool(troubled) + self._table_notes())

    def _table_notes(self) -> list[str]:
        """What each run says of a user's table, such as that a column gives the label away."""
        notes = []
        for row in self.firsts():
            table = self.ledger.files(row["run"]).manifest()["data"].get("table")
            notes += table_findings(table, sites(self.outcome(row)))
        return list(dict.fromkeys(notes))

    def overview(self) -> Overview:
        if self._of_failures:
            return failures.overview(self, self._settings)
        if self._analysis == "course":
            return course.overview(self, *self._course)
        if self._analysis == "stopping":
            return stopping.overview(self)
        return self.framed(self.scores(), worth.findings(worth.comparisons(self)) + worth.commonest_class(self))

    def sections(self) -> list[Section]:
        if self._of_failures:
            return failures.sections(self, self._settings)
        if self._analysis == "course":
            return course.sections(self, *self._course)
        own = stopping.sections(self) if self._analysis == "stopping" else worth.sections(self)
        return [*own, *super().sections(), curves_section(self)]

    @property
    def _analysis(self) -> str:
        return str(self.manifest["analysis"])

    @property
    def _of_failures(self) -> bool:
        return self._analysis in ("failures", "risk")

    def _read_summary(self) -> Json:
        summary = super()._read_summary()
        if self._of_failures:
            self._settings: list[Setting] = settings(self, summary["cells"])
            summary["findings"] = verdicts.verdicts(self._settings) if self._analysis == "failures" else []
            tables = ((s.name, json.loads(risk.table(s).to_json(orient="records"))) for s in self._settings)
            summary["risk"] = [{"setting": name} | row for name, rows in tables for row in rows]
        return summary

    @cached_property
    def _course(self) -> tuple[Grid, list[Answer]]:
        return (grid := Grid.of(self)), course.answers(self, grid)


def _lone_clients(summary: Json) -> Json:
    if "best_client" not in summary:
        return {}
    own = [client["validation_accuracy"] for client in summary["clients"] if "validation_accuracy" in client]
    return {
        "own_validation_accuracy": fmean(own),
        "best_client_accuracy": summary["best_client"]["test"]["accuracy"],
    }
