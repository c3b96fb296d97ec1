"""What a finished deployment leaves with the label holder, and with each other party."""

import pandas as pd

from ...shared.reporting.overview import Overview
from ...shared.result import Result
from ...shared.storage.run_folder import Json
from ..reporting.findings import TITLES, label_text, matching_text, metrics, spread_text, typed_options


class Deployment(Result):
    """`predictions` are those of this call's `predict`."""

    kind = "vertical serve"
    predictions: pd.DataFrame | None = None

    @property
    def scores(self) -> pd.DataFrame:
        """A row a fold."""
        return pd.DataFrame(self.summary["folds"])

    def overview(self) -> Overview:
        summary = self.summary
        names = metrics(self.summary["task"])[0]
        repeated = self.summary["folds_run"] > 1
        cells = [["", *(TITLES[metric] for metric in names)]]
        cells += [[name, *(spread_text(one[m], repeated) for m in names)] for name, one in summary["models"].items()]
        findings = [*privacy_text(summary["privacy"]), label_text(summary), *matching_text(summary), *summary["notes"]]
        if made := summary.get("predictions"):
            findings.append(f"Wrote {made['rows']:,} predictions to {made['output']}.")
            findings += [f"Missing at {who}, and marked as such: {rows:,}." for who, rows in made["missing"].items()]
            findings += made["notes"]
        protocol = f"{summary['folds_run']} folds" if repeated else "a single split"
        title = f"Split learning with {', '.join(summary['spec']['parties'])}, {summary['rows']:,} rows, {protocol}"
        return Overview(title, cells, findings)

    def write_report(self) -> None:
        from ...shared.reporting.report import Section, settings, write_report

        sections = [
            Section("Folds", "Held-out scores, the epoch that was kept, and bytes up and down.", table=self.scores),
            Section("Settings", "", table=settings(typed_options(self.summary["spec"]))),
        ]
        write_report(self._files, self.overview(), sections, {"folds": self.scores})


class Share(Result):
    """A feature party's. It has no scores, which come from the true labels."""

    kind = "vertical join"

    def overview(self) -> Overview:
        summary = self.summary
        cells = [
            ["column", "could be rebuilt at R²"],
            *([name, f"{r2:.2f}"] for name, r2 in summary["rebuild"].items()),
        ]
        findings = [f'Left out "{column}": {reason}.' for column, reason in summary["dropped"].items()]
        findings.append("Keep this folder: joint predictions need its encoder. Only the label holder has the scores.")
        return Overview(f"{summary['name']} trained its encoder on {summary['rows']:,} matched rows", cells, findings)

    def write_report(self) -> None:
        from ...shared.reporting.report import Section, settings, write_report

        plan = {name: value for name, value in self.summary["plan"].items() if name not in ("number", "protected")}
        section = Section("The server's plan", "", table=settings(typed_options(plan)))
        write_report(self._files, self.overview(), [section], {})


def privacy_text(privacy: Json | None) -> list[str]:
    if not privacy:
        return ["Labels are not protected: every party can read them off its gradients."]
    drawn = (
        f"for {privacy['drawn']:,} new patients" if privacy["drawn"] else "in an earlier run, so nothing more is spent"
    )
    sentences = [
        f"Labels were noised at ε = {privacy['epsilon']:g} {drawn}. Over all label columns and runs, these patients "
        f"have spent up to ε = {privacy['total_epsilon']:g} in total."
    ]
    if privacy["changed"]:
        sentences.append(f"Labels that have changed since, and keep their first noise: {privacy['changed']:,}.")
    return sentences
