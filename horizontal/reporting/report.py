"""The report of a horizontal run."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ...shared.reporting import figures
from ...shared.reporting.report import Chart, Section, settings, write_report
from ...shared.storage.run_folder import RunFolder
from ..records.stored_run import StoredRun
from . import diagnostics


def write(run: StoredRun, folder: RunFolder) -> None:
    summary = run.summary
    clients = pd.DataFrame(run.summary["clients"])
    by_round = run.client_history
    whose = f"These are of client {summary['best_client']['client']}, the best. " if "best_client" in summary else ""
    rows = ", ".join(f"{count:,} {split}" for split, count in run.data["rows"].items())
    note = (
        f"{whose}Training scores come from the clients' own batches as they were trained on, before any averaging and "
        "with any dropout on. Validation scores are taken after each round."
    )
    sections = [Section("Learning and mistakes", f"{note}\n\n{diagnostics.comments(run)}", diagnostics.charts(run))]
    if "site" in clients:
        clients.insert(1, "site", clients.pop("site"))
    if len(clients) > 1:
        text = "A client's own rows have its own mix of classes."
        table = clients.filter(regex="^(?!others_)")
        sections.append(Section("Clients", text, _own_curves(run, by_round), table))
    sections += _absence(run) + _shapley(run)
    plan = summary["plan"]
    where = "" if "sites" in summary["spec"] else f" on {plan['device']} in {plan['precision']}"
    took = f"{summary['seconds']:.1f} s{where}"
    how = f"The data has {rows} rows. The rounds took {took}. One seed is descriptive: it shows no spread."
    sections += [diagnostics.model_section(run), Section("Settings", how, table=settings(summary["spec"]))]
    tables = {"history": run.history} | ({"clients": by_round} if len(by_round) else {})  # A site has only the history.
    write_report(folder, run.overview(), sections, tables)


def _own_curves(run: StoredRun, by_round: pd.DataFrame) -> list[Chart]:
    """Clients need not peak in one round, which the pooled curve hides."""
    if "validation_accuracy" not in by_round:
        return []
    curves = by_round.pivot(index="round", columns="client", values="validation_accuracy").loc[1:]
    shown = curves.iloc[:, : len(figures.PALETTE)].rename(
        columns=lambda n: run.sites[n] if run.sites else f"client {n}"
    )
    which = "" if shown.shape == curves.shape else f", first {shown.shape[1]} clients"
    return [Chart("clients", partial(figures.curves, shown, ylabel=f"own validation accuracy{which}"), (8, 3.6))]


def _absence(run: StoredRun) -> list[Section]:
    if not any(row.get("missing") for row in run.summary["history"]):
        return []
    text = (
        "Those present score only their own rows. The estimate reweights their results, class by class, to the rows "
        "that all clients hold; it is what chooses the round and stops the run. Only a simulation can "
        "also score the absent. Shading is the share of validation rows that were missing."
    )
    charts = [Chart(f"absence-{metric}", partial(_three_views, run, metric)) for metric in ("accuracy", "macro_f1")]
    worst = max(run.summary["history"], key=lambda row: row["missing"])
    shares = [f"{share:.0%}" for share in worst["missing_by_class"]]
    table = pd.DataFrame({"class": run.data["classes"], f"missing in round {worst['round']}, the emptiest": shares})
    return [Section("Absent clients", text, charts, table)]


def _three_views(run: StoredRun, metric: str, ax: Axes) -> Axes:
    history = run.history.set_index("round").loc[1:]
    views = {f"validation_{metric}": "estimate", f"{metric}_present": "those present", f"{metric}_all": "all, observed"}
    for round_, missing in enumerate(history["missing"], start=1):
        ax.axvspan(round_ - 0.5, round_ + 0.5, color="black", alpha=0.25 * missing, linewidth=0)
    return figures.curves(
        history[[key for key in views if key in history]].rename(columns=views), ax, ylabel=metric.replace("_", " ")
    )


def _shapley(run: StoredRun) -> list[Section]:
    rows = [row for row in run.summary["history"] if "shapley" in row]
    if not rows:
        return []
    values = pd.DataFrame([row["shapley"] for row in rows], pd.Index([row["round"] for row in rows], name="round"))
    shown = values[values.sum().abs().nlargest(len(figures.PALETTE)).index.sort_values()].add_prefix("client ")
    error = max(max(row["shapley_error"]) for row in rows)
    text = (
        "What the plain mean of a round's updates gains in validation accuracy, shared among its clients. A client's "
        "value is what its update adds to the mean of the others', over the orders in which they could join. "
        + (f"Coalitions are sampled, and the largest standard error is {error:.3f}." if error else "Values are exact.")
        + f" The {shown.shape[1]} largest are drawn." * (shown.shape != values.shape)
    )
    chart = Chart("shapley", partial(figures.curves, shown, ylabel="Shapley value"), (8, 3.6))
    return [Section("Shapley values", text, [chart])]
