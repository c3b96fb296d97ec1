"""A run's closing table and sentences, computed from its summary."""

from rich.filesize import decimal

from ...datasets.reporting.notes import table_findings
from ...datasets.spec import dealing
from ...shared.reporting.overview import Overview
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import Scores
from . import absences


def overview(summary: Json, data: Json) -> Overview:
    spec = summary["spec"]
    federation = "" if spec["strategy"] == "centralized" else f", {dealing(spec)}"
    strategy, model = (spec[name].rpartition(":")[2] for name in ("strategy", "model"))
    cells = [["", "accuracy", "macro F1", "loss"]] + [
        [name, *(f"{scores[key]:.4f}" for key in ("accuracy", "macro_f1", "loss"))]
        for name, scores in _rows(summary).items()
    ]
    return Overview(
        f"{strategy} on {data['name']} ({len(data['classes'])} classes){federation}, {model}",
        cells,
        _findings(summary) + table_findings(data.get("table"), [] if "sites" in spec else sites(summary)),
    )


def sites(summary: Json) -> list[str]:
    return [client["site"] for client in summary["clients"] if "site" in client]


def _rows(summary: Json) -> dict[str, Scores]:
    if best := summary.get("best_client"):
        return {
            "validation, mean over clients": summary["validation"],
            "test, mean over clients": summary["test"],
            f"test, best client ({best['client']})": best["test"],
            "test, each on its own rows": summary["own_test"],
        }
    kind = ", personalized" if summary["personal"] else ""
    rows = {f"validation{kind}": summary["validation"], f"test{kind}": summary["test"]}
    return rows | ({"test, personal layers averaged": summary["global_test"]} if "global_test" in summary else {})


def _findings(summary: Json) -> list[str]:
    spec = summary["spec"]
    history = summary["history"]
    rounds = summary["rounds_run"]
    which = "best by validation accuracy" if spec["select"] == "best" else "last"
    if spec["strategy"] == "local":
        findings = [f"Each client trained alone, for {rounds} rounds at most, and kept its {which}."]
    else:
        which += " that was not skipped" * (spec["select"] == "last" and summary["best_round"] < rounds)
        findings = [f"Round {summary['best_round']} of {rounds} is reported: the {which}."]
        if rounds < spec["rounds"]:
            findings.append(f"Stopped early, as validation accuracy {_stop(summary)}.")
    if max(row["validation_accuracy"] for row in history[1:]) <= history[0]["validation_accuracy"]:
        findings.append("No round beat the untrained model. Try more --rounds or another --lr.")
    if sum(map(any, zip(*summary.get("confusion", []), strict=True))) == 1:
        findings.append("The model gives every test row the same class, so its accuracy is only that class's share.")
    if spec["strategy"] != "local" and summary["personal"]:
        findings.append("Each client is scored on its own rows with its own layers, an easier task than one model's.")
    if spec.get("counts") and not summary["personal"] and spec["validation"] == "clients":
        findings.append("Validation is on the clients' rows, and the test on the whole split, whose mix may differ.")
    if "sites" in spec:
        findings += _of_sites(summary)
    findings += absences.findings(summary)
    up, down = (decimal(summary["bytes"][way]) for way in ("up", "down"))
    traffic = f" Clients sent {up} and received {down}." if summary["bytes"]["up"] else ""
    return [*findings, f"The model has {summary['parameters']:,} parameters.{traffic}"]


def _of_sites(summary: Json) -> list[str]:
    names = ", ".join(f"{number}: {name}" for number, name in enumerate(summary["spec"]["sites"]))
    found = [f"The clients are {names}."]
    own = summary["clients"][0]
    if "site" in summary and own["test_rows"]:
        found.append(f"These scores are of all sites. On this one's test rows, accuracy is {own['test_accuracy']:.4f}.")
    if summary.get("untested"):
        found.append(f"The test scores leave out {', '.join(summary['untested'])}, away at the end.")
    return found


def _stop(summary: Json) -> str:
    spec = summary["spec"]
    if summary.get("stopped_by") == "threshold":
        return f"fell more than {spec['threshold']:g} below its best"
    by = f" by more than {spec['min_delta']:g}" if spec.get("min_delta") else ""
    return f"had not risen{by} in {spec['patience']} round{'s' * (spec['patience'] > 1)}"
