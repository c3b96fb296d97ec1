"""A study, finished or not, as tables."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from ..errors import InputError, suggest
from ..options import RunOptions
from ..progress import clock
from ..reporting.overview import Overview
from ..result import Result
from ..storage.run_folder import Json
from .cells import Cell, cell_name
from .design import listed
from .rows import finished, spread_text
from .status import TIMING, Ledger

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..reporting.report import Section

_QUICK = "This is the quick version: it shows what the report looks like, and its numbers prove nothing."


class Study(Result):
    """`headline` names the measures to show, the main one first."""

    headline: ClassVar[tuple[str, ...]]

    def __init__(self, folder: str | Path, unwritten: Json | None = None) -> None:
        """A dry run passes the manifest that it would have written."""
        self._unwritten = unwritten
        super().__init__(folder)

    @abstractmethod
    def measures(self, summary: Json) -> Json:
        """The numbers of a finished run that go into the tables."""

    @classmethod
    def needed(cls, analysis: str, cells: list[Cell], specs: Mapping[str, RunOptions]) -> list[Cell]:
        """Of the cells that a file asks for, those that its analysis can use."""
        return cells

    def _read_summary(self) -> Json:
        self.manifest = self._unwritten or self._files.manifest(self.kind)
        self.ledger = Ledger(self._files)
        self.cells = [Cell.from_json(cell) for cell in self.manifest["cells"]]
        rows = [self._row(cell) for cell in self.cells]
        counts = Counter(row["status"] for row in rows)
        timing = self._files.read_json(TIMING) if self._files.has(TIMING) else {"seconds": 0, "workers": None}
        return {
            "status": "unfinished" if counts["unfinished"] else "finished",
            **{key: self.manifest[key] for key in ("title", "quick")},
            "counts": {status: counts[status] for status in ("finished", "diverged", "failed", "unfinished")},
            **{key: timing[key] for key in ("seconds", "workers")},
            "cells": rows,
        }

    @cached_property
    def axes(self) -> list[str]:
        return list(dict.fromkeys(axis for cell in self.cells for axis in cell.labels))

    @property
    def runs(self) -> pd.DataFrame:
        """A row a cell and seed: its status, its measures, and its folder under runs/."""
        columns = ["part", *self.axes, "seed", "status", "tuned"]
        rows = [{**row["measures"], **row["labels"], **row} for row in self.summary["cells"]]
        measures = dict.fromkeys([*self.headline, *(key for row in rows for key in row["measures"])])
        return pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *measures, "message", "run"])))

    @property
    def table(self) -> pd.DataFrame:
        """A row a cell: how many of its seeds finished, and their mean and standard deviation in each measure."""
        rows = []
        for part, labels, cells in self.groups():
            measures = pd.DataFrame([cell["measures"] for cell in cells if cell["measures"]])
            spread = {
                key: v
                for m in measures.columns
                for key, v in ((m, measures[m].mean()), (f"{m}_std", measures[m].std()))
            }
            rows.append({"part": part, **dict.fromkeys(self.axes), **labels, "seeds": len(measures), **spread})
        return pd.DataFrame(rows)

    @property
    def tuning(self) -> pd.DataFrame:
        """A row for each value tried, with its validation accuracy and whether it was chosen."""
        grids: dict[tuple[str, ...], list[Cell]] = {}
        for cell in self.cells:
            if trials := tuple(cell.trials):
                grids.setdefault(trials, []).append(cell)
        rows = [
            {
                "for": listed({k: v for k, v in first.labels.items() if all(c.labels.get(k) == v for c in rest)}),
                "place": place,
                "values": listed(choice.values),
                "status": ", ".join(sorted(set(map(self.ledger.status, choice.trials)))),
                "validation_accuracy": self.ledger.score(choice),
                "chosen": choice is self.ledger.chosen(first),
            }
            for first, *rest in grids.values()
            for place, choice in enumerate(first.choices)
        ]
        return pd.DataFrame(rows, columns=["for", "place", "values", "status", "validation_accuracy", "chosen"])

    def groups(self) -> list[tuple[str, Json, list[Json]]]:
        """Each part and combination of labels, with its rows of the summary, one a seed."""
        groups: dict[str, tuple[str, Json, list[Json]]] = {}
        for row in self.summary["cells"]:
            groups.setdefault(repr((row["part"], row["labels"])), (row["part"], row["labels"], []))[2].append(row)
        return list(groups.values())

    def firsts(self) -> list[Json]:
        """One finished row of each group that has any."""
        return [row for _, _, rows in self.groups() for row in finished(rows)[:1]]

    def plot(self, measure: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """A measure in every cell: each seed, and their mean."""
        from ..reporting.figures import new_axes
        from .report import cell_scores

        if measure not in (None, *(known := list(self.runs.select_dtypes("number").columns))):
            raise InputError(f'There is no measure "{measure}". {suggest(str(measure), known)}')
        return cell_scores(self, measure or self.headline[0], ax or new_axes())

    def outcome(self, row: Json) -> Json:
        """The summary of the run behind a row of `summary["cells"]`, or nothing if it had not finished."""
        return self.ledger.outcome(row["run"]) if row["status"] == "finished" else {}

    def colour(self, rows: list[Json]) -> str | None:
        """The colour of a cell that has one of its own."""
        return None

    def shown(self) -> list[str]:
        """The main measure, and those of the headline that some run has."""
        found = {name for row in self.summary["cells"] for name in row["measures"]}
        return [name for name in self.headline if name in found or name == self.headline[0]]

    def overview(self) -> Overview:
        return self.framed(self.scores(), [])

    def scores(self) -> list[list[str]]:
        """A row a cell, as text under a header."""
        cells = [["", *(name.replace("_", " ") for name in self.shown())]]
        for part, labels, rows in self.groups():
            cells.append([cell_name(part, labels), *(spread_text(rows, name) for name in self.shown())])
        return cells

    def framed(self, cells: list[list[str]], findings: list[str]) -> Overview:
        """An overview that also says whether the study is quick, and how far it has come."""
        summary = self.summary
        seeds = max(len(rows) for _, _, rows in self.groups())
        counts = ", ".join(f"{count} {status}" for status, count in summary["counts"].items() if count)
        took = f" in {clock(summary['seconds'])}" if summary["seconds"] else ""
        spread = " ± is the standard deviation over seeds." * ("±" in str([cells, findings]))
        state = f"Cells: {counts}{took}." + (spread if seeds > 1 else " One seed is descriptive only.")
        if summary["counts"]["unfinished"] or summary["counts"]["failed"]:
            state += " The same command takes up those that are unfinished or failed."
        title = summary["title"] + " (quick version)" * summary["quick"]
        return Overview(title, cells, [*[_QUICK] * summary["quick"], *findings, state])

    def sections(self) -> "list[Section]":
        """The report's middle, between its overview and the list of runs."""
        from .report import scores_section, tuning_section

        return [scores_section(self), *([tuning_section(self)] if len(self.tuning) else [])]

    def write_report(self) -> None:
        from .report import write

        with self._files.locked(".report.lock", seconds=600):
            write(self, self._files)

    def rebuild_report(self) -> None:
        """Also while the study is running, since it only reads what has ended."""
        self.write_report()

    def _row(self, cell: Cell) -> Json:
        choice = self.ledger.chosen(cell)
        outcome = self.ledger.cell_outcome(cell)
        return {
            "part": cell.part,
            "labels": cell.labels,
            "seed": cell.seed,
            "status": outcome["status"],
            "tuned": listed(choice.values) if choice else "",
            "measures": self.measures(outcome) if outcome["status"] == "finished" else {},
            "message": outcome.get("message", ""),
            "run": choice.run if choice else "",
        }
