"""The table and the sentences with which a comparison ends, in the terminal, a notebook and the report."""

from rich.filesize import decimal

from ...shared.reporting.overview import Overview
from ...shared.storage.run_folder import Json
from ...shared.tasks.scores import CHANCE
from ...shared.wording import event_sentence
from ..evaluation.gains import GAINS_KEYS, headline_metric, holder_without_columns, judged_models, metric_names
from ..spec import PRIVATE, SPLIT
from ..wording import METRIC_TITLES, join_words


def overview(summary: Json) -> Overview:
    """Return the scores of every model, the verdict, and what else a reader should know."""
    findings = [summary["verdict"]]
    holder = holder_without_columns(summary)
    if holder:
        findings.append(f"Only {holder} has labels. Another party's row shows what it would reach if it had them.")
    if "matching" in summary:
        findings += [*_contributions_text(summary), label_text(summary), *matching_text(summary), *summary["notes"]]
    findings += _audit_text(summary)
    up = decimal(summary["bytes"]["up"])
    down = decimal(summary["bytes"]["down"])
    findings.append(f"One split training sends {up} of embeddings and {down} of gradients.")

    spec = summary["spec"]
    if summary["folds_run"] > 1:
        protocol = f"{spec['folds']} folds × {spec['repeats']}"
        findings.append("± is the standard deviation over folds; brackets are corrected 95% intervals.")
    else:
        protocol = "the blog's single split" if spec.get("protocol") == "blog" else "a single split"
        if has_intervals(summary):
            findings.append("Brackets are 95% intervals over ten parts of the held-out rows, for this one training.")
    title = f"Split learning on {summary['dataset']}, {summary['rows']:,} rows, {protocol}"
    return Overview(title, _score_table(summary), findings)


def has_intervals(summary: Json) -> bool:
    """Return whether the gains have intervals, which those of a short single split do not."""
    return "low" in summary["gains_over_chance"][SPLIT]


def spread_text(spread: Json, with_std: bool) -> str:
    """Format a mean and its standard deviation, with fewer decimals for larger numbers."""
    magnitude = abs(spread["mean"])
    if magnitude < 10:
        decimals = 3
    elif magnitude < 1000:
        decimals = 1
    else:
        decimals = 0
    mean = f"{spread['mean']:.{decimals}f}"
    return f"{mean}±{spread['std']:.{decimals}f}" if with_std else mean


def gain_text(gain: Json) -> str:
    """Format a gain, with its interval if it has one."""
    mean = f"{gain['mean']:+z.3f}"
    return f"{mean} [{gain['low']:+z.3f}, {gain['high']:+z.3f}]" if "low" in gain else mean


def label_text(summary: Json) -> str:
    """Say how the label was read."""
    if not summary["classes"]:
        return f'"{summary["label"]}" is predicted as a number.'
    classes = [f'"{name}" ({rows:,})' for name, rows in zip(summary["classes"], summary["class_rows"], strict=True)]
    listed = f'"{summary["label"]}" has the classes {join_words(classes, 8)}.'
    return f"{listed} {event_sentence(summary['label'], summary['classes'])}" if len(classes) == 2 else listed


def matching_text(summary: Json) -> list[str]:
    """Say which rows and columns were left out."""
    matching = summary["matching"]
    tables = matching["tables"]
    sentences = []
    if len(tables) > 1 or any(counts["lost"] for counts in tables.values()):
        losses = [f"{name} lost {counts['lost']:,} of {counts['rows']:,}" for name, counts in tables.items()]
        sentences.append(f"{matching['matched']:,} rows matched by ID: {join_words(losses)}.")
    if matching["unlabelled"]:
        sentences.append(f"Rows left out for having no label: {matching['unlabelled']:,}.")
    left_out = [f'"{column}" at {party}' for party, columns in summary["dropped"].items() for column in columns]
    if left_out:
        sentences.append(f"Columns left out as constant, empty or ID-like: {join_words(left_out, 5)}.")
    return sentences


def _score_table(summary: Json) -> list[list[str]]:
    """Return one row per model. A party's row also has the gain over it, of a deployment if one was simulated."""
    metrics = metric_names(summary)
    headline = headline_metric(summary)
    judged = judged_models(summary)[0]
    gains = summary[GAINS_KEYS[judged]]
    gain_title = f"{METRIC_TITLES[headline]} gain of {'deployment' if judged == PRIVATE else judged}"
    rows = [["", *(METRIC_TITLES[metric] for metric in metrics), gain_title]]
    holder = holder_without_columns(summary)
    if holder:
        chance = [f"{CHANCE[headline]:.3f}" if metric == headline else "" for metric in metrics]
        rows.append([holder, *chance, gain_text(summary["gains_over_chance"][judged])])
    for model, scores in summary["models"].items():
        spreads = [spread_text(scores[metric], with_std=summary["folds_run"] > 1) for metric in metrics]
        rows.append([model, *spreads, gain_text(gains[model][headline]) if model in gains else ""])
    return rows


def _contributions_text(summary: Json) -> list[str]:
    contributions = summary["contributions"]
    if len(contributions) < 2:  # A single party contributes everything, and without it there is no model.
        return []
    title = METRIC_TITLES[headline_metric(summary)]
    shares = [f"{party} {scores['shapley']['mean']:+z.3f}" for party, scores in contributions.items()]
    absences = [f"{scores['absent']['mean']:.3f} without {party}" for party, scores in contributions.items()]
    return [
        f"Shapley contributions to split's {title} above chance: {join_words(shares)}.",
        f"With a party absent, its {title} is {join_words(absences)}.",
    ]


def _audit_text(summary: Json) -> list[str]:
    audit = summary["audit"]
    if not audit:
        return []
    spec = summary["spec"]
    title = METRIC_TITLES[headline_metric(summary)]
    sentences = [
        f"A deployment's privacy protection noises the labels at ε = {spec['epsilon']:g}, and has each party send "
        f"{spec['private_embedding']} numbers per row."
    ]
    unprotected = _best_label_recovery(audit[SPLIT])
    protected = _best_label_recovery(audit[PRIVATE])
    if unprotected is not None and protected is not None:
        sentences.append(
            f"From gradients alone, a party recovers labels at {title} {unprotected:.2f}, and {protected:.2f} when "
            "protected."
        )
    rebuilt = [r2 for attacks in audit[PRIVATE].values() for r2 in attacks["columns"].values()]
    if rebuilt:
        lowest = f"{min(rebuilt):.2f}"
        highest = f"{max(rebuilt):.2f}"
        scores = lowest if lowest == highest else f"{lowest} to {highest}"
        sentences.append(f"From protected embeddings, columns can be rebuilt at R² {scores}.")
    return sentences


def _best_label_recovery(attacks_by_party: Json) -> float | None:
    scores = [attacks["labels"]["gradients"] for attacks in attacks_by_party.values()]
    return max((score for score in scores if score is not None), default=None)
