"""Reading a horizontal study's folder: the measures that it takes from each run, and the runs themselves."""

from statistics import fmean

import numpy as np
import pandas as pd

from ...shared.storage.run_folder import Json
from ...shared.study.records import StudyRecords
from ...shared.study.rows import finished
from ...shared.tasks.metrics import METRICS, main_metric, merit
from ..reporting.findings import is_personalized
from ..result import Run

EXPLORATION = "data"  # The folder, inside a study's, that holds the exploration of its data.
FAILURE_ANALYSES = ("failures", "risk")


class HorizontalStudyRecords(StudyRecords):
    """What a horizontal study's folder holds. The analyses read this, and `Study` presents what they find."""

    kind = "horizontal study"

    @property
    def headline(self) -> tuple[str, ...]:
        metric = self.metric
        # Where there is an AUC, it says more than accuracy does.
        measures = (f"test_{metric}", "test_auc", f"personalized_{metric}", f"validation_{metric}", "rounds_run")
        return tuple(dict.fromkeys(measures))

    @property
    def analysis(self) -> str:
        """The study file's `analysis`, which is empty for the default report."""
        return str(self.manifest["analysis"])

    @property
    def history(self) -> pd.DataFrame:
        """A table with one row per finished cell, seed and round.

        Example:
            >>> study.history.groupby(["strategy", "round"])["validation_accuracy"].mean()
        """
        return pd.DataFrame(
            {**record, "part": row["part"], **row["labels"], "seed": row["seed"]}
            for row in self.summary["cells"]
            for record in self.run_summary(row).get("history", [])
        )

    def open(self, run: str) -> Run:
        """Open one of the study's finished runs.

        Args:
            run: Its name, as in the column `run` of `runs`.

        Returns:
            The run, as `horizontal.load` gives it.

        Example:
            >>> study.open(study.runs["run"][0]).model
        """
        return Run(self.outcomes.folder(run).path)

    def strategy_of(self, rows: list[Json]) -> str | None:
        """Return the strategy that a cell's runs recorded, whatever its label, or None if none has finished."""
        return next((self.run_summary(row)["spec"]["strategy"] for row in finished(rows)), None)

    def measures(self, summary: Json) -> Json:
        """Pick a run's numbers for the study's tables. docs/studies.md lists them."""
        metric = main_metric(summary["validation"])
        clients = summary["clients"]
        measures = _test_measures(summary, metric)
        measures[f"validation_{metric}"] = summary["validation"][metric]
        if "best_client" in summary:
            if own_scores := _defined(clients, f"validation_{metric}"):
                measures[f"own_validation_{metric}"] = fmean(own_scores)
            if metric in summary["best_client"]["test"]:
                measures[f"best_client_{metric}"] = summary["best_client"]["test"][metric]

        history = summary["history"]
        if self.analysis in FAILURE_ANALYSES or any(record.get("absent") for record in history):
            reported = history[summary["best_round"]]
            keys = [f"{name}_{who}" for name in METRICS for who in ("all", "present")]
            measures |= {key: reported[key] for key in keys if key in reported}

        if client_scores := _defined(clients, f"test_{metric}"):
            measures[f"mean_client_{metric}"] = fmean(client_scores)
            measures[f"worst_client_{metric}"] = min(client_scores, key=lambda score: merit({metric: score}, metric))

        curve = _defined(history[1:], f"validation_{metric}")
        late_changes = np.diff(curve[len(curve) // 2 :])
        if len(late_changes) > 1:
            measures["jitter"] = float(late_changes.std())

        measures |= summary["skew"]
        measures |= {name: summary[name] for name in ("rounds_run", "best_round", "samples", "seconds")}
        measures["bytes"] = sum(summary["bytes"].values())
        failures = sum(len(record.get("failures", [])) for record in history)
        if failures:
            measures["client_failures"] = failures
        return measures


def _defined(rows: list[Json], key: str) -> list[float]:
    """Return a score of the rows that have it. A client's rows may be too few, or too alike, for some metrics."""
    return [row[key] for row in rows if key in row]


def _test_measures(summary: Json, main: str) -> Json:
    """Return a run's test scores. `test_*` is always one model on the common test set.

    Personalized models are scored on their clients' own rows, an easier task, so that score has a name of its own.
    """
    if not is_personalized(summary):
        return {f"test_{metric}": value for metric, value in summary["test"].items()}
    measures = {f"test_{metric}": value for metric, value in summary.get("global_test", {}).items()}
    return measures | {f"personalized_{main}": summary["test"].get(main)}
