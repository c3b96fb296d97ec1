"""A run's overview: its table of scores and the sentences below it, computed from its summary."""

from rich.filesize import decimal

from ...datasets.reporting.notes import event_findings, table_findings
from ...datasets.scaling import scaling_note
from ...datasets.spec import describe_partition
from ...shared.reporting.overview import Overview
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import METRICS, Scores, main_metric, merit
from ...shared.tasks.registry import recorded_task
from ..strategies.registry import strategy_class
from . import absences
from .answer import answer, has_clinical_report, predicted_outcome


def overview(summary: Json, data: Json) -> Overview:
    """Return the overview of a run, given its summary and its manifest's description of the data."""
    spec = summary["spec"]
    simulated_sites = [] if "sites" in spec else sites(summary)
    findings = [
        *event_findings(data),
        *_task_findings(summary, data),
        *_findings(summary),
        scaling_note(data),
        *table_findings(data.get("table"), simulated_sites),
    ]
    return Overview(_title(spec, data), _score_table(summary), findings, answer(summary, data))


def _title(spec: Json, data: Json) -> str:
    strategy = spec["strategy"].rpartition(":")[2]  # Without the path of a user's file.
    model = spec["model"].rpartition(":")[2]
    pools_data = strategy_class(spec["strategy"]).pools_data
    federation = "" if pools_data else f", {describe_partition(spec)}"
    if "table" not in data:
        return f"{strategy} on {data['name']} ({recorded_task(data).description}){federation}, {model}"
    if spec["partition"] == "sites" and not pools_data:
        federation = f" at {spec['clients']:,} {'site' if spec['clients'] == 1 else 'sites'}"
    return f"Predicting {predicted_outcome(data)}{federation} ({data['name']}; {strategy}, {model} model)"


def sites(summary: Json) -> list[str]:
    """Return the clients' names, if the data gave them any."""
    return [client["site"] for client in summary["clients"] if "site" in client]


def is_personalized(summary: Json) -> bool:
    """Return whether a federation's clients have models of their own, each of which was scored on its own rows."""
    return bool(summary["personal"]) and not strategy_class(summary["spec"]["strategy"]).is_baseline


def _score_table(summary: Json) -> list[list[str]]:
    """Return the scores as rows of text, with a column for each metric that the run recorded."""
    rows = _scores_by_label(summary)
    metrics = [metric for metric in METRICS if any(metric in scores for scores in rows.values())]
    table = [["", *(METRICS[metric].label for metric in metrics)]]
    for label, scores in rows.items():
        table.append([label, *("" if scores.get(metric) is None else f"{scores[metric]:.4f}" for metric in metrics)])
    return table


def _scores_by_label(summary: Json) -> dict[str, Scores]:
    if "best_client" in summary:
        best = summary["best_client"]
        return {
            "validation, mean over clients": summary["validation"],
            "test, mean over clients": summary["test"],
            f"test, best client ({best['client']})": best["test"],
            "test, each on its own rows": summary["own_test"],
        }
    suffix = ", personalized" if summary["personal"] else ""
    rows = {f"validation{suffix}": summary["validation"], f"test{suffix}": summary["test"]}
    if "global_test" in summary:
        # A strategy that personalizes a whole model has a global one beside it, and nothing to average.
        has_global_model = strategy_class(summary["spec"]["strategy"]).overrides("personalize")
        rows["test, global model" if has_global_model else "test, personal layers averaged"] = summary["global_test"]
    return rows


def _task_findings(summary: Json, data: Json) -> list[str]:
    """Say which task was chosen where that was open, and what a threshold chosen on the validation rows gives."""
    sentences = [data["task_note"]] if "task_note" in data else []
    labels = summary.get("curves", {}).get("labels", {})
    if len(labels) == 1 and not has_clinical_report(summary, data):  # There the answer has said it.
        ((name, label),) = labels.items()
        if "threshold" in label:
            sentences.append(
                f'Calling a row "{name}" from a probability of {label["threshold"]:.3g}, which was chosen on the '
                f"validation rows, has a test sensitivity of {label['sensitivity']:.3f} and a specificity of "
                f"{label['specificity']:.3f}."
            )
    return sentences


def selection_metric(summary: Json) -> str:
    """Return the metric that selected a finished run's round."""
    return summary["spec"].get("select_by") or ("accuracy" if "accuracy" in summary["validation"] else "loss")


def _findings(summary: Json) -> list[str]:
    """Return the sentences that say how the run went, and how to read its scores."""
    sentences = _selection(summary) + _caveats(summary)
    if "sites" in summary["spec"]:
        sentences += _deployment(summary)
    sentences += absences.findings(summary)
    size = f"The model has {summary['parameters']:,} parameters."
    if summary["bytes"]["up"]:
        size += f" Clients sent {decimal(summary['bytes']['up'])} and received {decimal(summary['bytes']['down'])}."
    return [*sentences, size]


def _selection(summary: Json) -> list[str]:
    """Say which round is reported, and why the run stopped if it did so early."""
    spec = summary["spec"]
    rounds = summary["rounds_run"]
    rule = f"best by validation {selection_metric(summary)}" if spec["select"] == "best" else "last"
    if "best_client" in summary:
        return [f"Each client trained alone, for {rounds} rounds at most, and kept its {rule}."]
    if spec["select"] == "last" and summary["best_round"] < rounds:
        rule += " that was not skipped"
    sentences = [f"Round {summary['best_round']} of {rounds} is reported: the {rule}."]
    if rounds < spec["rounds"]:
        sentences.append(f"Stopped early, as validation {selection_metric(summary)} {_stopping_reason(summary)}.")
    return sentences


def _stopping_reason(summary: Json) -> str:
    spec = summary["spec"]
    is_loss = METRICS[selection_metric(summary)].lower_is_better
    if summary.get("stopped_by") == "threshold":
        limit = f"more than {spec['threshold']:g}"
        return f"rose {limit} above its best" if is_loss else f"fell {limit} below its best"
    margin = f" by more than {spec['min_delta']:g}" if spec.get("min_delta") else ""
    rounds = "1 round" if spec["patience"] == 1 else f"{spec['patience']} rounds"
    return f"had not {'fallen' if is_loss else 'risen'}{margin} in {rounds}"


def _caveats(summary: Json) -> list[str]:
    """Warn of scores that mean less than they seem to."""
    spec = summary["spec"]
    sentences = []
    metric = selection_metric(summary)
    untrained, *trained = (merit({metric: record[f"validation_{metric}"]}, metric) for record in summary["history"])
    if max(trained) <= untrained:
        sentences.append("No round beat the untrained model. Try more --rounds or another --lr.")
    confusion_columns = zip(*summary.get("confusion", []), strict=True)
    predicted_classes = sum(any(column) for column in confusion_columns)
    if predicted_classes == 1:
        sentence = "The model gives every test row the same class, so its accuracy is only that class's share."
        sentences.append(f"{sentence} Judge it by its AUC." if "auc" in summary["test"] else sentence)
    if is_personalized(summary):
        sentences.append("Each client is scored on its own rows with its own layers, an easier task than one model's.")
    if spec.get("counts") and not summary["personal"] and spec["validation"] == "clients":
        sentences.append("Validation is on the clients' rows, and the test on the whole split, whose mix may differ.")
    return sentences


def _deployment(summary: Json) -> list[str]:
    """Name the sites of a real federation, and say whose rows the scores cover."""
    names = ", ".join(f"{number}: {name}" for number, name in enumerate(summary["spec"]["sites"]))
    sentences = [f"The clients are {names}."]
    is_site_copy = "site" in summary  # It lists only that site among its clients.
    metric = main_metric(summary["validation"])
    if is_site_copy and f"test_{metric}" in summary["clients"][0]:
        score = summary["clients"][0][f"test_{metric}"]
        sentences.append(
            f"These scores are of all sites. On this one's test rows, {METRICS[metric].label} is {score:.4f}."
        )
    if summary.get("untested"):
        sentences.append(f"The test scores leave out {', '.join(summary['untested'])}, away at the end.")
    return sentences
