"""The end of a run: the only look at the test rows, the saved model and the summary."""

from statistics import fmean

from ..datasets.partitioning import skew
from ..datasets.reporting.notes import site_names
from ..shared import arrays
from ..shared.arrays import Weights
from ..shared.errors import FlkitError
from ..shared.storage.run_folder import Json, RunFolder, record_name
from ..shared.tasks.metrics import MetricSums, Scores, pooled
from ..shared.training import modules
from .engines.observer import Observer
from .experiment import Experiment
from .result import MODEL, PERSONAL
from .rounds import RoundLoop, State
from .spec import Spec


def conclude(experiment: Experiment, loop: RoundLoop, observer: Observer, state: State, folder: RunFolder) -> None:
    spec = experiment.spec
    manifest = folder.manifest()
    history = list[Json]()
    seconds = 0.0
    for round_ in range(state.round + 1):  # One at a time, since the rows of many clients would fill the memory.
        record = folder.read_json(record_name(round_))
        history.append(record["round"])
        seconds += record["seconds"]
    if not state.aggregations:
        why = next(
            (f" Client {f['client']} failed. {f['reason']}" for row in history for f in row.get("failures", [])), ""
        )
        raise FlkitError(
            f"None of the {state.round} rounds had its quorum of {spec.fewest_updates}, so there is no model.{why}"
        )
    own_test = observer.score_kept(state.kept, "test")
    # Real sites keep their personal layers to themselves.
    kept = [{} if observer.reachable else client.memory.get("kept", {}) for client in experiment.clients]
    sites = [] if spec.strategy == "centralized" else site_names(manifest["data"].get("table"), manifest["spec"])
    sizes = experiment.counts.sum(axis=1).tolist()
    clients: list[Json] = [
        {"client": number, "train_rows": size, "test_rows": tally.rows, **tally.scores("test_")}
        for number, (size, tally) in enumerate(zip(sizes, own_test, strict=True))
    ]
    for client, site in zip(clients, sites, strict=False):
        client["site"] = site
    for client in clients if spec.shapley else []:
        client["shapley"] = sum(row["shapley"][client["client"]] for row in history if "shapley" in row)
    if spec.strategy == "local":
        scores = _local_scores(spec, observer, state, own_test, clients)
        model = kept[scores["best_client"]["client"]]
    else:
        model = state.kept | arrays.weighted_mean(kept, sizes)
        row = history[state.watches[0].selected(spec.select)]
        for own in folder.read_json(record_name(row["round"]))["clients"]:
            clients[own["client"]] |= {key: v for key, v in own.items() if key.startswith(("validation_", "others_"))}
        scores = _joint_scores(experiment, loop, row, model, pooled(own_test))
    saved = modules.state_dict(experiment.model, model)
    personal = dict(enumerate(kept)) if len(kept) > 1 else {}
    summary = {
        "status": "finished",
        "spec": manifest["spec"],
        "plan": manifest["plan"],
        "parameters": sum(parameter.numel() for parameter in modules.trainable(experiment.model).values()),
        "personal": sorted(experiment.strategy.personal) if spec.strategy != "centralized" else [],
        "rounds_run": state.round,
        "stopped_by": next(filter(None, (watch.reason(spec.stopping) for watch in state.watches)), None),
        **scores,
        "samples": sum(row["samples"] for row in history),
        "bytes": {way: sum(row[f"bytes_{way}"] for row in history) for way in ("up", "down")},
        "weights_sha256": arrays.sha256(saved | arrays.flatten(personal)),
        "seconds": seconds,
        "skew": skew.overall(experiment.counts),
        "history": history,
        "clients": clients,
        **({"untested": [c["site"] for c in clients if not c["test_rows"]]} if observer.reachable else {}),
    }
    folder.publish(summary, {MODEL: saved} | ({PERSONAL: personal} if any(personal.values()) else {}))


def _joint_scores(experiment: Experiment, loop: RoundLoop, row: Json, model: Weights, own_test: MetricSums) -> Json:
    """The clients' test rows add up to the whole split, unless a table of counts left some out."""
    personalized = bool(experiment.strategy.personal) and not experiment.spec.is_baseline
    scored = own_test.rows == len(experiment.data.rows["test"]) and not personalized
    whole = loop.score_whole([model], "test")[0] if loop.score_whole and not scored else own_test
    test = own_test if personalized else whole
    return {
        "best_round": row["round"],
        "validation": {name: row[f"validation_{name}"] for name in test.scores()},
        "test": test.scores(),
        **({"global_test": whole.scores()} if personalized and loop.score_whole else {}),
        **_diagnostics(test),
    }


def _diagnostics(test: MetricSums) -> Json:
    return {"confusion": test.confusion.tolist(), "confidence": test.confidence_summary()}


def _local_scores(
    spec: Spec, observer: Observer, state: State, own_test: list[MetricSums], clients: list[Json]
) -> Json:
    """Scored on everyone's rows, since a client with one class is perfect on its own. Adds to the `clients` rows."""
    own, validation, test = (
        observer.score_kept(state.kept, s) for s in ("validation", "common validation", "common test")
    )
    for row, *tallies in zip(clients, own, validation, test, strict=True):
        names = ("validation_accuracy", "common_validation_accuracy", "common_test_accuracy")
        row |= {name: tally.accuracy for name, tally in zip(names, tallies, strict=True) if tally.rows}
    best = max(range(len(validation)), key=lambda client: validation[client].accuracy)
    return {
        "best_round": state.watches[best].selected(spec.select),
        "validation": _mean_scores(validation),
        "test": _mean_scores(test),
        "own_test": pooled(own_test).scores(),
        "best_client": {"client": best, "validation": validation[best].scores(), "test": test[best].scores()},
        **_diagnostics(test[best]),
    }


def _mean_scores(tallies: list[MetricSums]) -> Scores:
    return {name: fmean(tally.scores()[name] for tally in tallies) for name in tallies[0].scores()}
