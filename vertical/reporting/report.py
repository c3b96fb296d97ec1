"""The report of a vertical comparison."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from ...shared.reporting.report import Chart, Section, settings, write_report
from ...shared.storage.run_folder import Json, RunFolder
from ..privacy.audit import KNOWN_ROWS, MOST_ROWS
from ..privacy.findings import column_rows, label_rows
from ..spec import BOOSTING, PRIVATE, SPLIT
from . import plots
from .findings import METRIC_TITLES, gain_text, listed, options_as_text

if TYPE_CHECKING:
    from ..result import Comparison


def write(comparison: "Comparison", folder: RunFolder) -> None:
    summary = comparison.summary
    sections = [
        *_scores(comparison),
        *_contributions(comparison),
        *(_audit(summary, METRIC_TITLES[comparison.headline]) if summary.get("audit") else ()),
        *(_data(summary, METRIC_TITLES[comparison.headline]) if "matching" in summary else ()),
        *_training(comparison),
        Section(
            "Settings",
            "The options of this run.",
            table=settings(options_as_text(summary["spec"] | {"columns": None})),
        ),
    ]
    tables = {"comparison": comparison.table.reset_index(), "gains": comparison.gains, "folds": comparison.scores}
    if summary.get("contributions"):
        tables["contributions"] = comparison.contributions.reset_index()
    write_report(folder, comparison.overview(), sections, tables)


def _scores(comparison: "Comparison") -> Iterator[Section]:
    summary = comparison.summary
    columns = summary.get("columns", summary["spec"]["columns"])
    height = 1.2 + 0.45 * len(summary["models"])
    text = [f"{name} holds {listed(own, 30)}." for name, own in columns.items()]
    text.append("centralized is one network on all of these.")
    if "one_encoder" in summary and summary["spec"]["patience"]:
        text.append(
            "In each fold it has one encoder or split's own architecture, whichever has the lower validation loss; "
            f"one encoder throughout scores {METRIC_TITLES[comparison.headline]} "
            f"{summary['one_encoder'][comparison.headline]['mean']:.3f}."
        )
    if BOOSTING in summary["models"]:
        text.append(f"{BOOSTING} is scikit-learn's gradient boosting on the same.")
    if summary.get("task") == "binary":
        text.append(f'The positive class is {summary["label"]} = "{summary["classes"][1]}".')
    shown = ("r2", "rmse") if comparison.headline == "r2" else ("auc", "accuracy")
    yield Section(
        "Comparison",
        " ".join([*text, "A dot is a fold and a diamond is the mean."]),
        [Chart(metric, partial(plots.fold_scores, comparison, metric), (5.2, height)) for metric in shown],
    )
    gains = [
        {"split against": name} | {METRIC_TITLES[metric]: gain_text(gain[metric]) for metric in comparison.metrics}
        for name, gain in summary["gains"].items()
    ]
    if "low" not in comparison.gains:
        method = "A single split gives no interval, and another seed can reverse these signs."
    else:
        method = (
            "Gains are paired by fold. Folds share training rows, so intervals carry Nadeau and Bengio's correction."
            if summary["folds_run"] > 1
            else "Gains are paired on ten parts of the held-out rows. Intervals leave out the luck of the training."
        ) + " One that covers zero means no detectable difference."
    errors = " RMSE and MAE are errors, so there a negative difference favours split." * (comparison.headline == "r2")
    yield Section("What each party gains", method + errors, table=pd.DataFrame(gains))


def _contributions(comparison: "Comparison") -> Iterator[Section]:
    summary = comparison.summary
    title = METRIC_TITLES[comparison.headline]
    if not summary.get("contributions"):
        return
    size = (5.2, 1.2 + 0.45 * len(summary["gains"]))
    dropout = summary["spec"]["party_dropout"]
    yield Section(
        "What each party contributes",
        f"The trained split model is scored with some parties absent. A party's Shapley value is its share in the "
        f"{title} above chance, and the shares add up to that. "
        + (
            f"The model trained for absences: some parties sat out {dropout:.0%} of the rows."
            if dropout
            else "This model never trained without a party; --party-dropout 0.2 prepares it for that."
        ),
        [Chart(key, partial(plots.contributions, comparison, key), size) for key in ("shapley", "absent")],
    )


def _audit(summary: Json, title: str) -> Iterator[Section]:
    audit = summary["audit"]
    spec = summary["spec"]
    guessed = summary["task"] == "regression" and not spec["bounds"]
    yield Section(
        "What gradients tell about the labels",
        f"{SPLIT} trains on the true labels. {PRIVATE} trains its encoders on labels noised once at ε = "
        f"{spec['epsilon']:g}, and the label holder then refits the head alone on the true ones. "
        + "The labels' own range stands in for the --bounds that a deployment needs. "
        * guessed
        + f"\n\nThis is the {title} of a party's guesses at up to {MOST_ROWS:,} training labels of the first fold, "
        "from its gradients averaged over all epochs. Alone, it takes their top principal component. With its own "
        "columns, it also knows the labels of half the rows, and learns to tell the rest. Noise cannot hide what the "
        "parties' columns predict.",
        table=pd.DataFrame(label_rows(audit)),
    )
    if columns := column_rows(audit):
        yield Section(
            "What embeddings tell about the columns",
            f"The R² at which a label holder that knows a column for up to {KNOWN_ROWS} patients rebuilds it for the "
            "others, by ridge regression on the embeddings of all epochs. A cleverer attack may do better.",
            table=pd.DataFrame(columns),
            folded=len(columns) > 20,
        )


def _data(summary: Json, title: str) -> Iterator[Section]:
    matching = summary["matching"]
    losses = [
        {"table": name, "rows": one["rows"], "lost": one["lost"], "of those, with no ID": one["no_id"]}
        for name, one in matching["tables"].items()
    ]
    yield Section(
        "Rows",
        f"{matching['matched']:,} rows are in every table, and {summary['rows']:,} of them have a label. "
        "Every model uses those, also each party's own.",
        table=pd.DataFrame(losses),
    )
    yield Section(
        "Strongest single columns",
        f"The {title} of each column alone, from the mean label in its categories or quantiles on other rows. "
        "A column that is filled in after the outcome makes every score too good.",
        table=pd.DataFrame(summary["strongest_columns"]).rename(columns={"score": title}),
    )
    if dropped := [(party, *pair) for party, reasons in summary["dropped"].items() for pair in reasons.items()]:
        table = pd.DataFrame(dropped, columns=["party", "column", "reason"])
        yield Section("Columns left out", "The final model does not use these.", table=table)


def _training(comparison: "Comparison") -> Iterator[Section]:
    summary = comparison.summary
    stops = "validation_loss" in comparison.records[0]["models"][SPLIT]
    text = (
        "The first fold. Each model keeps the epoch with the lowest loss on rows held out of its training fold. "
        "The curve of centralized is that of its one encoder."
        if stops
        else "Means over the folds. The held-out loss chooses nothing: every model trains for all its epochs."
    )
    if "final" in summary:
        text += f" The saved model is split learning on all rows, for {summary['final']['epochs']} epochs."
    losses = ("train_loss", "validation_loss" if stops else "test_loss")
    yield Section(
        "Learning curves", text, [Chart(loss, partial(plots.learning_curves, comparison, loss)) for loss in losses]
    )
    if summary.get("task", "binary") == "binary":
        yield Section(
            "ROC", "The folds' held-out curves, averaged.", [Chart("roc", partial(plots.roc, comparison), (5.2, 4.6))]
        )
    else:
        chart = Chart("held_out", partial(plots.held_out, comparison), (5.2, 4.6))
        yield Section("Held-out predictions", "The split model's, on a sample of the rows in a long table.", [chart])
