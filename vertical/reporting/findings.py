"""A comparison's closing table and verdict, computed from its numbers."""

from rich.filesize import decimal

from ...shared.reporting.overview import Overview
from ...shared.storage.run_folder import Json
from ..privacy.findings import audit_text

METRIC_TITLES = {"accuracy": "accuracy", "auc": "AUC", "f1": "F1", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}


def metrics(task: str | None) -> tuple[list[str], str]:
    """A task's metrics, and the one that the verdict is on. Older folders name no task, and are binary."""
    return (["r2", "rmse", "mae"], "r2") if task == "regression" else (["accuracy", "auc", "f1"], "auc")


def metric_names(summary: Json) -> list[str]:
    return list(next(iter(summary["models"].values())))


def overview(summary: Json) -> Overview:
    spec = summary["spec"]
    gains = summary["gains"]
    repeated = summary["folds_run"] > 1
    names, headline = metrics(summary.get("task"))
    single = "the blog's single split" if spec.get("protocol") == "blog" else "a single split"
    protocol = f"{spec['folds']} folds × {spec['repeats']}" if repeated else single
    cells = [["", *(METRIC_TITLES[metric] for metric in names), f"{METRIC_TITLES[headline]} gain of split"]]
    for name, scores in summary["models"].items():
        spreads = [spread_text(scores[metric], repeated) for metric in names]
        cells.append([name, *spreads, gain_text(gains[name][headline]) if name in gains else ""])
    up, down = (decimal(summary["bytes"][way]) for way in ("up", "down"))
    findings = [summary["verdict"]]
    if "matching" in summary:
        findings += [
            *_contributions(summary, METRIC_TITLES[headline]),
            label_text(summary),
            *matching_text(summary),
            *summary["notes"],
        ]
    findings += audit_text(summary, METRIC_TITLES[headline])
    findings.append(f"One split training sends {up} of embeddings and {down} of gradients.")
    if repeated:
        findings.append("± is the standard deviation over folds; brackets are corrected 95% intervals.")
    elif any("low" in gain[headline] for gain in gains.values()):
        findings.append("Brackets are 95% intervals over ten parts of the held-out rows, for this one training.")
    title = f"Split learning on {summary['dataset']}, {summary['rows']:,} rows, {protocol}"
    return Overview(title, cells, findings)


def spread_text(spread: Json, repeated: bool) -> str:
    digits = 3 if abs(spread["mean"]) < 10 else 1 if abs(spread["mean"]) < 1000 else 0
    return f"{spread['mean']:.{digits}f}" + (f"±{spread['std']:.{digits}f}" if repeated else "")


def gain_text(gain: Json) -> str:
    return f"{gain['mean']:+z.3f}" + (f" [{gain['low']:+z.3f}, {gain['high']:+z.3f}]" if "low" in gain else "")


def label_text(summary: Json) -> str:
    if not summary["classes"]:
        return f'"{summary["label"]}" is predicted as a number.'
    counts = [f" ({rows:,})" for rows in summary.get("class_rows", [])] or [""] * len(summary["classes"])
    classes = [f'"{name}"{count}' for name, count in zip(summary["classes"], counts, strict=True)]
    return f'"{summary["label"]}" has the classes {listed(classes, 8)}.'


def matching_text(summary: Json) -> list[str]:
    matching = summary["matching"]
    sentences = []
    losses = [f"{name} lost {one['lost']:,} of {one['rows']:,}" for name, one in matching["tables"].items()]
    if len(losses) > 1 or any(one["lost"] for one in matching["tables"].values()):
        sentences.append(f"{matching['matched']:,} rows matched by ID: {listed(losses)}.")
    if matching["unlabelled"]:
        sentences.append(f"Rows left out for having no label: {matching['unlabelled']:,}.")
    left_out = [f'"{column}" at {party}' for party, columns in summary["dropped"].items() for column in columns]
    if left_out:
        sentences.append(f"Columns left out as constant, empty or ID-like: {listed(left_out, 5)}.")
    return sentences


def _contributions(summary: Json, title: str) -> list[str]:
    parts = summary["contributions"]
    shares = [f"{party} {part['shapley']['mean']:+z.3f}" for party, part in parts.items()]
    absences = [f"{part['absent']['mean']:.3f} without {party}" for party, part in parts.items()]
    return [
        f"Shapley contributions to split's {title} above chance: {listed(shares)}.",
        f"With a party absent, its {title} is {listed(absences)}.",
    ]


def verdict(gains: Json, metric: str = "auc") -> str:
    """Judged on AUC, which needs no threshold, or R², at 5% after Holm's correction for the number of parties."""
    judged = {name: gain[metric] for name, gain in gains.items()}
    title = METRIC_TITLES[metric]
    if not all("p_holm" in gain for gain in judged.values()):
        above = sum(gain["mean"] > 0 for gain in judged.values())
        return (
            f"Split learning's {title} is above {above} of {len(judged)} parties alone; one split is descriptive only."
        )
    groups: dict[str, list[str]] = {"beats": [], "is worse than": [], "shows no detectable difference from": []}
    better, worse, unclear = groups.values()
    for name, gain in judged.items():
        (unclear if gain["p_holm"] >= 0.05 else better if gain["mean"] > 0 else worse).append(name)
    clauses = [f"{verb} {listed(names)} alone" for verb, names in groups.items() if names]
    corrected = any(judged[name]["p"] < 0.05 for name in unclear)
    note = f", once corrected for {len(judged)} comparisons" if corrected else ""
    return f"In {title}, split learning {', and '.join(clauses)}{note}."


def options_as_text(spec: Json) -> Json:
    return {name: ", ".join(map(str, v)) or None if isinstance(v, list) else v for name, v in spec.items()}


def listed(names: list[str], most: int = 100) -> str:
    if len(names) > most:
        names = [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


# Former names, until their importers have moved.
TITLES = METRIC_TITLES
typed_options = options_as_text
