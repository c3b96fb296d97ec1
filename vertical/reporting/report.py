"""The sections of a vertical comparison's report."""

from functools import partial

import pandas as pd

from ...shared.reporting.overview import Overview
from ...shared.reporting.report import Chart, Section, settings, write_report
from ...shared.storage.run_folder import Json, RunFolder
from ..evaluation.gains import GAINS_KEYS, holder_without_columns, judged_models
from ..privacy.audit import KNOWN_ROWS, MAX_AUDITED_ROWS
from ..spec import BOOSTING, PRIVATE, SPLIT
from ..stored import StoredComparison
from ..wording import METRIC_TITLES, join_words
from . import plots
from .findings import gain_text, has_intervals

_LABEL_ATTACK_TITLES = {
    "gradients": "gradients alone",
    "with_columns": "gradients and own columns",
    "columns_alone": "own columns",
}


def write_comparison_report(comparison: StoredComparison, folder: RunFolder, overview: Overview) -> None:
    """Write report.html and report.md, with their figures and tables, into the run folder."""
    summary = comparison.summary
    title = METRIC_TITLES[comparison.headline]
    sections = [_scores_section(comparison), _gains_section(comparison)]
    if len(summary["contributions"]) > 1:
        sections.append(_contributions_section(comparison))
    if summary["audit"]:
        sections += _audit_sections(summary, title)
    if "matching" in summary:
        sections += _data_sections(summary, title)
    sections += [_learning_curves_section(comparison), _predictions_section(comparison)]
    # The first section lists each party's columns.
    options = summary["spec"] | {"columns": None}
    sections.append(Section("Settings", "The options of this run.", table=settings(options)))

    tables = {"comparison": comparison.table.reset_index(), "gains": comparison.gains, "folds": comparison.scores}
    if summary["private_gains"]:
        tables["private_gains"] = comparison.private_gains
    if summary["contributions"]:
        tables["contributions"] = comparison.contributions.reset_index()
    write_report(folder, overview, sections, tables)


def _dot_plot_size(n_rows: int) -> tuple[float, float]:
    return 5.2, 1.2 + 0.45 * n_rows


def _scores_section(comparison: StoredComparison) -> Section:
    summary = comparison.summary
    headline = comparison.headline
    sentences = [f"{party} holds {join_words(columns, 30)}." for party, columns in summary["columns"].items()]
    sentences.append("centralized is one network on all of these.")
    if summary["spec"]["patience"]:
        sentences.append(
            "In each fold it has one encoder or split's own architecture, whichever has the lower validation loss; "
            f"one encoder throughout scores {METRIC_TITLES[headline]} {summary['one_encoder'][headline]['mean']:.3f}."
        )
    if BOOSTING in summary["models"]:
        sentences.append(f"{BOOSTING} is scikit-learn's gradient boosting on the same.")
    if len(summary["classes"]) == 2:
        sentences.append(f'The positive class is {summary["label"]} = "{summary["classes"][1]}".')
    sentences.append("A dot is a fold and a diamond is the mean.")
    second_metric = "accuracy" if summary["classes"] else "rmse"
    size = _dot_plot_size(len(summary["models"]))
    charts = [Chart(name, partial(plots.fold_scores, comparison, name), size) for name in (headline, second_metric)]
    return Section("Comparison", " ".join(sentences), charts)


def _gains_section(comparison: StoredComparison) -> Section:
    summary = comparison.summary
    holder = holder_without_columns(summary)
    rows = []
    for model in judged_models(summary):
        if holder:
            gain = gain_text(summary["gains_over_chance"][model])
            rows.append({"model": model, "against": f"{holder} (chance)", METRIC_TITLES[comparison.headline]: gain})
        for party, gain_by_metric in summary[GAINS_KEYS[model]].items():
            gains = {METRIC_TITLES[metric]: gain_text(gain) for metric, gain in gain_by_metric.items()}
            rows.append({"model": model, "against": party} | gains)

    sentences = []
    if PRIVATE in summary["models"]:
        sentences.append(f"{PRIVATE} is what a real deployment gives, and {SPLIT} has no privacy protection.")
    if not has_intervals(summary):
        sentences.append("A single split gives no interval, and another seed can reverse these signs.")
    elif summary["folds_run"] > 1:
        sentences.append(
            "Gains are paired by fold. Folds share training rows, so intervals carry Nadeau and Bengio's correction."
        )
    else:
        sentences.append(
            "Gains are paired on ten parts of the held-out rows. Intervals leave out the luck of the training."
        )
    if has_intervals(summary):
        sentences.append("Where an interval covers zero, the gain is within the noise.")
    if not summary["classes"]:
        sentences.append("RMSE and MAE are errors, so there a negative difference favours split learning.")
    return Section("What each party gains", " ".join(sentences), table=pd.DataFrame(rows))


def _contributions_section(comparison: StoredComparison) -> Section:
    summary = comparison.summary
    dropout = summary["spec"]["party_dropout"]
    if dropout:
        preparation = f"The model trained for absences: some parties were hidden in {dropout:.0%} of the rows."
    else:
        preparation = "This model never trained without a party; --party-dropout 0.2 prepares it for that."
    size = _dot_plot_size(len(summary["columns"]))
    return Section(
        "What each party contributes",
        "The trained split model is scored with some parties absent. A party's Shapley value is its share in the "
        f"{METRIC_TITLES[comparison.headline]} above chance, and the shares add up to that. {preparation}",
        [Chart(key, partial(plots.contributions, comparison, key), size) for key in ("shapley", "absent")],
    )


def _audit_sections(summary: Json, metric_title: str) -> list[Section]:
    audit = summary["audit"]
    spec = summary["spec"]
    protection = (
        f"{SPLIT} trains on the true labels. {PRIVATE} trains its encoders on labels noised once at ε = "
        f"{spec['epsilon']:g}, and the label holder then refits the head alone on the true ones."
    )
    if not summary["classes"] and not spec["bounds"]:
        protection += " The labels' own range stands in for the --bounds that a deployment needs."
    label_rows = [
        {"party": party, "model": model}
        | {title: attacks["labels"][key] for key, title in _LABEL_ATTACK_TITLES.items()}
        for model, attacks_by_party in audit.items()
        for party, attacks in attacks_by_party.items()
    ]
    sections = [
        Section(
            "What gradients tell about the labels",
            f"{protection}\n\nThis is the {metric_title} of a party's guesses at up to {MAX_AUDITED_ROWS:,} training "
            "labels of the first fold, from its gradients averaged over all epochs. Alone, it takes their top "
            "principal component. With its own columns, it also knows the labels of half the rows, and learns to tell "
            "the rest. Noise cannot hide what the parties' columns predict.",
            table=pd.DataFrame(label_rows),
        )
    ]
    column_rows = [
        {"party": party, "column": column} | {model: audit[model][party]["columns"].get(column) for model in audit}
        for party, attacks in audit[SPLIT].items()
        for column in attacks["columns"]
    ]
    if column_rows:
        sections.append(
            Section(
                "What embeddings tell about the columns",
                f"The R² at which a label holder that knows a column for up to {KNOWN_ROWS} patients rebuilds it for "
                "the others, by ridge regression on the embeddings of all epochs. A cleverer attack may do better.",
                table=pd.DataFrame(column_rows),
                folded=len(column_rows) > 20,
            )
        )
    return sections


def _data_sections(summary: Json, metric_title: str) -> list[Section]:
    matching = summary["matching"]
    losses = [
        {"table": name, "rows": counts["rows"], "lost": counts["lost"], "of those, with no ID": counts["no_id"]}
        for name, counts in matching["tables"].items()
    ]
    sections = [
        Section(
            "Rows",
            f"{matching['matched']:,} rows are in every table, and {summary['rows']:,} of them have a label. "
            "Every model uses those, also each party's own.",
            table=pd.DataFrame(losses),
        ),
        Section(
            "Strongest single columns",
            f"The {metric_title} of each column alone, from the mean label in its categories or quantiles on other "
            "rows. A column that is filled in after the outcome makes every score too good.",
            table=pd.DataFrame(summary["strongest_columns"]).rename(columns={"score": metric_title}),
        ),
    ]
    dropped = [
        {"party": party, "column": column, "reason": reason}
        for party, reasons in summary["dropped"].items()
        for column, reason in reasons.items()
    ]
    if dropped:
        sections.append(Section("Columns left out", "The final model does not use these.", table=pd.DataFrame(dropped)))
    return sections


def _learning_curves_section(comparison: StoredComparison) -> Section:
    if "validation_loss" in comparison.records[0]["models"][SPLIT]:
        losses = ("train_loss", "validation_loss")
        text = (
            "The first fold. Each model keeps the epoch with the lowest loss on rows held out of its training fold. "
            "The curve of centralized is that of its one encoder."
        )
    else:
        losses = ("train_loss", "test_loss")
        text = "Means over the folds. The held-out loss chooses nothing: every model trains for all its epochs."
    if "final" in comparison.summary:
        text += f" The saved model is split learning on all rows, for {comparison.summary['final']['epochs']} epochs."
    charts = [Chart(loss, partial(plots.learning_curves, comparison, loss)) for loss in losses]
    return Section("Learning curves", text, charts)


def _predictions_section(comparison: StoredComparison) -> Section:
    size = (5.2, 4.6)
    if len(comparison.summary["classes"]) == 2:
        chart = Chart("roc", partial(plots.roc, comparison), size)
        return Section("ROC", "The folds' held-out curves, averaged.", [chart])
    chart = Chart("held_out", partial(plots.held_out_predictions, comparison), size)
    return Section("Held-out predictions", "The split model's, on a sample of the rows in a long table.", [chart])
