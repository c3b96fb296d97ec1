"""The report of a horizontal run. A site's copy of a run has fewer records, and so gets fewer sections."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section, settings, with_metric_labels, write_report
from ...shared.storage.run_folder import RunFolder
from ...shared.tasks.metrics import METRICS
from ..records.stored_run import StoredRun
from . import diagnostics
from .clinical import clinical_sections
from .options import options_in_effect


def write(run: StoredRun, folder: RunFolder) -> None:
    """Write a run's report into its folder."""
    client_history = run.client_history
    sections = [
        *clinical_sections(run.summary, run.data),
        _learning_section(run),
        *_client_sections(run, client_history),
        *_absence_sections(run),
        *_shapley_sections(run),
        diagnostics.model_section(run),
        _settings_section(run),
    ]
    tables = {"history": run.history}
    if len(client_history):
        tables["clients"] = client_history
    write_report(folder, run.overview(), sections, tables)


def _learning_section(run: StoredRun) -> Section:
    note = (
        "Training scores come from the clients' own batches as they were trained on, before any averaging and "
        "with any dropout on. Validation scores are taken after each round."
    )
    if "best_client" in run.summary:
        note = f"These are of client {run.summary['best_client']['client']}, the best. {note}"
    return Section("Learning and mistakes", f"{note}\n\n{diagnostics.comments(run)}", diagnostics.charts(run))


def _client_sections(run: StoredRun, client_history: pd.DataFrame) -> list[Section]:
    """Return each client's scores and validation curve. Clients may peak in different rounds, which pooling hides."""
    clients = pd.DataFrame(run.summary["clients"]).filter(regex="^(?!others_)")
    if len(clients) < 2:
        return []
    if "site" in clients:
        clients.insert(1, "site", clients.pop("site"))
    charts = []
    column = f"validation_{run.main_metric}"
    if column in client_history:
        curves = client_history.pivot(index="round", columns="client", values=column).loc[1:]
        shown = curves.iloc[:, : len(figures.PALETTE)]
        shown = shown.rename(columns=lambda client: run.sites[client] if run.sites else f"client {client}")
        ylabel = f"own validation {METRICS[run.main_metric].label}"
        if shown.shape != curves.shape:
            ylabel += f", first {shown.shape[1]} clients"
        charts.append(Chart("clients", partial(figures.curves, shown, ylabel=ylabel), (8, 3.6)))
    return [
        Section(
            "Clients",
            f"A client's own rows have its own mix of {'classes' if run.task.classes else 'labels'}.",
            charts,
            with_metric_labels(clients),
        )
    ]


def _absence_sections(run: StoredRun) -> list[Section]:
    """Return the section on validation scores while clients were absent, if any were."""
    worst = max(run.summary["history"], key=lambda record: record.get("missing", 0))
    if not worst.get("missing"):
        return []
    if not run.task.classes:
        text = "Scores are those of the clients present. Shading is the share of validation rows that were missing."
        return [Section("Absent clients", text, [Chart("absence", partial(_plot_absence, run, run.main_metric))])]
    text = (
        "Those present score only their own rows. The estimate reweights their results, class by class, to the rows "
        "that all clients hold; it is what chooses the round and stops the run. Only a simulation can "
        "also score the absent. Shading is the share of validation rows that were missing."
    )
    charts = [Chart(f"absence-{metric}", partial(_plot_absence, run, metric)) for metric in ("accuracy", "macro_f1")]
    table = None
    if "missing_by_class" in worst:
        shares = [f"{share:.0%}" for share in worst["missing_by_class"]]
        table = pd.DataFrame({"class": run.data["classes"], f"missing in round {worst['round']}, the emptiest": shares})
    return [Section("Absent clients", text, charts, table)]


def _plot_absence(run: StoredRun, metric: str, ax: Axes) -> Axes:
    """Draw a validation metric as flkit estimates it, as those present see it, and as it is for all clients."""
    history = run.history.set_index("round").loc[1:]
    for record in run.summary["history"][1:]:
        shade = 0.25 * record.get("missing", 0)
        ax.axvspan(record["round"] - 0.5, record["round"] + 0.5, color="black", alpha=shade, linewidth=0)
    labels = {
        f"validation_{metric}": "estimate" if run.task.classes else "those present",
        f"{metric}_present": "those present",
        f"{metric}_all": "all, observed",
    }
    return figures.curves(history.filter(list(labels)).rename(columns=labels), ax, ylabel=METRICS[metric].label)


def _shapley_sections(run: StoredRun) -> list[Section]:
    """Return the section on Shapley values by round, if the run has any."""
    records = [record for record in run.summary["history"] if "shapley" in record]
    if not records:
        return []
    rounds = pd.Index([record["round"] for record in records], name="round")
    values = pd.DataFrame([record["shapley"] for record in records], rounds)
    largest = values.sum().abs().nlargest(len(figures.PALETTE)).index.sort_values()
    error = max(max(record["shapley_error"]) for record in records)
    text = (
        f"What the plain mean of a round's updates gains in validation {run.task.selection_metric}, shared among its "
        "clients. A client's value is what its update adds to the mean of the others', over the orders in which "
        "they could join. "
    )
    text += f"Coalitions are sampled, and the largest standard error is {error:.3f}." if error else "Values are exact."
    if len(largest) < len(values.columns):
        text += f" The {len(largest)} largest are drawn."
    draw = partial(figures.curves, values[largest].add_prefix("client "), ylabel="Shapley value")
    return [Section("Shapley values", text, [Chart("shapley", draw, (8, 3.6))])]


def _settings_section(run: StoredRun) -> Section:
    summary = run.summary
    rows = ", ".join(f"{count:,} {split}" for split, count in run.data["rows"].items())
    duration = f"{summary['seconds']:.1f} s"
    if "sites" not in summary["spec"]:  # Real sites each have their own hardware.
        duration += f" on {summary['plan']['device']} in {summary['plan']['precision']}"
    text = f"The data has {rows} rows. The rounds took {duration}. One seed is descriptive: it shows no spread."
    return Section("Settings", text, table=settings(options_in_effect(summary["spec"])))
