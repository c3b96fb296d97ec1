"""The results that `serve` and `join` return."""

import pandas as pd

from ...shared.reporting.overview import Overview
from ...shared.result import Result
from ...shared.storage.run_folder import Json
from ..evaluation.gains import metric_names
from ..reporting.findings import label_text, matching_text, spread_text
from ..wording import METRIC_TITLES


class LabelHolderResult(Result):
    """A finished deployment as the label holder sees it, with the held-out scores.

    Attributes:
        predictions: The joint predictions, if the call of `serve` that returned this result asked for any.

    Example:
        result = vertical.load("runs/clinic")
        result.scores["auc"].mean()
    """

    kind = "vertical serve"
    predictions: pd.DataFrame | None = None

    @property
    def scores(self) -> pd.DataFrame:
        """The held-out scores, with one row per fold."""
        return pd.DataFrame(self.summary["folds"])

    def overview(self) -> Overview:
        """Return the table of scores and the findings that the command prints at its end."""
        summary = self.summary
        metrics = metric_names(summary)
        has_folds = summary["folds_run"] > 1
        cells = [["", *(METRIC_TITLES[metric] for metric in metrics)]]
        for model, scores in summary["models"].items():
            cells.append([model, *(spread_text(scores[metric], has_folds) for metric in metrics)])

        findings = [*privacy_text(summary["privacy"]), label_text(summary), *matching_text(summary), *summary["notes"]]
        predictions = summary.get("predictions")
        if predictions:
            findings.append(f"Wrote {predictions['rows']:,} predictions to {predictions['output']}.")
            for party, rows in predictions["missing"].items():
                findings.append(f"Missing at {party}, and marked as such: {rows:,}.")
            findings += predictions["notes"]

        protocol = f"{summary['folds_run']} folds" if has_folds else "a single split"
        title = f"Split learning with {', '.join(summary['spec']['parties'])}, {summary['rows']:,} rows, {protocol}"
        return Overview(title, cells, findings)

    def write_report(self) -> None:
        """Write report.html and report.md into the run's folder."""
        from ...shared.reporting.report import Section, settings, write_report

        sections = [
            Section("Folds", "Held-out scores, the epoch that was kept, and bytes up and down.", table=self.scores),
            Section("Settings", "", table=settings(self.summary["spec"])),
        ]
        write_report(self._files, self.overview(), sections, {"folds": self.scores})


class PartyResult(Result):
    """A finished deployment as a feature party sees it. It has no scores, since those come from the true labels.

    Example:
        result = vertical.load("runs/lab")
        result.summary["rebuild"]  # The R² at which the label holder could rebuild each column.
    """

    kind = "vertical join"

    def overview(self) -> Overview:
        """Return the table of rebuild estimates and the findings that the command prints at its end."""
        summary = self.summary
        cells = [["column", "could be rebuilt at R²"]]
        cells += [[column, f"{r2:.2f}"] for column, r2 in summary["rebuild"].items()]
        findings = [f'Left out "{column}": {reason}.' for column, reason in summary["dropped"].items()]
        findings.append("Keep this folder: joint predictions need its encoder. Only the label holder has the scores.")
        return Overview(f"{summary['name']} trained its encoder on {summary['rows']:,} matched rows", cells, findings)

    def write_report(self) -> None:
        """Write report.html and report.md into the run's folder."""
        from ...shared.reporting.report import Section, settings, write_report

        plan = {name: value for name, value in self.summary["plan"].items() if name not in ("number", "protected")}
        section = Section("The server's plan", "", table=settings(plan))
        write_report(self._files, self.overview(), [section], {})


def privacy_text(privacy: Json | None) -> list[str]:
    """Return sentences that say how the labels are protected, and how much ε the patients have spent."""
    if not privacy:
        return ["Labels are not protected: every party can read them off its gradients."]
    when = "in an earlier run, so nothing more is spent"
    if privacy["drawn"]:
        when = f"for {privacy['drawn']:,} new patients"
    sentences = [
        f"Labels were noised at ε = {privacy['epsilon']:g} {when}. Over all label columns and runs, these patients "
        f"have spent up to ε = {privacy['total_epsilon']:g} in total."
    ]
    if privacy["changed"]:
        sentences.append(f"Labels that have changed since, and keep their first noise: {privacy['changed']:,}.")
    return sentences
