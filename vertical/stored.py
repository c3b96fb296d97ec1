"""Reading a finished comparison from its run folder, as tables."""

from functools import cached_property

import pandas as pd

from ..shared.result import Result
from ..shared.storage.run_folder import Json, record_name
from .evaluation.gains import headline_metric, metric_names
from .evaluation.verdict import with_verdict


class StoredComparison(Result):
    """The numbers of a finished comparison. `Comparison` adds predictions, plots and the report."""

    kind = "vertical"

    @property
    def metrics(self) -> list[str]:
        """The metrics that every model has: accuracy, auc and f1, or r2, rmse and mae for a regression."""
        return metric_names(self.summary)

    @property
    def headline(self) -> str:
        """The metric of the verdict and the contributions: auc, or r2 for a regression."""
        return headline_metric(self.summary)

    @property
    def verdict(self) -> str:
        """A few sentences on whether federating beats going alone, with privacy protection and without."""
        return str(self.summary["verdict"])

    @property
    def table(self) -> pd.DataFrame:
        """One row per model, with each metric's mean and standard deviation over the folds."""
        return _means_and_stds(self.summary["models"]).rename_axis("model")

    @property
    def gains(self) -> pd.DataFrame:
        """The paired gain of split over each party alone, with one row per party and metric."""
        return _gain_rows(self.summary["gains"])

    @property
    def private_gains(self) -> pd.DataFrame:
        """The same gains for split_private, which is what a deployment gives. It is empty under --no-private."""
        return _gain_rows(self.summary["private_gains"])

    @property
    def contributions(self) -> pd.DataFrame:
        """One row per party, with its Shapley share of split's score above chance, and the score without it."""
        return _means_and_stds(self.summary["contributions"]).rename_axis("party")

    @property
    def scores(self) -> pd.DataFrame:
        """One row per fold and model, with its metrics."""
        metrics = self.metrics
        return pd.DataFrame(
            {"fold": record["fold"], "model": model, **{metric: scores[metric] for metric in metrics}}
            for record in self.records
            for model, scores in record["models"].items()
        )

    @cached_property
    def records(self) -> list[Json]:
        """Each fold's held-out rows, predictions and learning curves."""
        return self._read_records(self.summary["folds_run"])

    def _read_records(self, n_folds: int) -> list[Json]:
        return [self._files.read_json(record_name(number)) for number in range(1, n_folds + 1)]

    def _read_summary(self) -> Json:
        summary = super()._read_summary()
        if "private_gains" in summary:
            return summary
        # A format-2 summary judged split alone. Its records have all that the whole verdict needs.
        return with_verdict(summary, self._read_records(summary["folds_run"]))


def _means_and_stds(spreads_by_row: Json) -> pd.DataFrame:
    """Lay out {row: {score: {"mean", "std"}}} as a table with the columns SCORE and SCORE_std."""
    rows: Json = {}
    for row, spreads in spreads_by_row.items():
        rows[row] = {}
        for score, spread in spreads.items():
            rows[row][score] = spread["mean"]
            rows[row][f"{score}_std"] = spread["std"]
    return pd.DataFrame.from_dict(rows, orient="index")


def _gain_rows(gains: Json) -> pd.DataFrame:
    return pd.DataFrame(
        {"party": party, "metric": metric, **gain}
        for party, gain_by_metric in gains.items()
        for metric, gain in gain_by_metric.items()
    )
