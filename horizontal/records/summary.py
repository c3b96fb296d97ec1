"""The end of a run: the only look at the test rows, the saved model and the summary."""

from statistics import fmean

from ...datasets.partitioning import skew
from ...datasets.scaling import scaling_note
from ...datasets.sites.names import site_names
from ...shared import arrays
from ...shared.arrays import Weights
from ...shared.data_problems import problem_sentences
from ...shared.errors import FlkitError
from ...shared.storage.run_folder import Json, RunFolder, record_name
from ...shared.tasks.metrics import METRICS, MetricSums, Scores, merit, pooled
from ...shared.training import modules
from ..availability.observer import Observer
from ..experiment import Experiment
from ..federation import CentralScorer, Failure, Reply
from ..participants import LOCAL_WEIGHTS
from ..rounds import ServerState
from .assessment import assessment, client_assessments
from .stored_run import MODEL, PERSONAL
from .warnings import unscored_warnings


def write_result(
    experiment: Experiment,
    state: ServerState,
    observer: Observer,
    score_centrally: CentralScorer | None,
    folder: RunFolder,
) -> None:
    """Score the selected round on the test rows, and store its weights and the run's summary."""
    spec = experiment.spec
    manifest = folder.manifest()
    history, seconds = _read_history(folder, state.round)
    _require_a_model(experiment, state, history)

    selected_round = state.stopping[0].selected(spec.select)
    tested = observer.score_selected(selected_round, state.selected_weights, "test")
    own_test = pooled((reply.sums for reply in tested), experiment.task.n_counted_classes)
    clients = _client_rows(experiment, manifest, history, tested)
    if spec.trains_alone:
        scores = _scores_of_lone_clients(experiment, observer, state, own_test, clients)
        weights = tested[scores["best_client"]["client"]].personal
    else:
        # Real sites keep their local weights to themselves.
        weights = state.selected_weights | ({} if observer.reachable else _mean_local_weights(experiment))
        for row in folder.read_json(record_name(selected_round))["clients"]:
            clients[row["client"]] |= {key: v for key, v in row.items() if key.startswith(("validation_", "others_"))}
        validation = _validation_sums(experiment, observer, selected_round, state.selected_weights)
        row = history[selected_round]
        scores = _scores_of_one_model(experiment, score_centrally, row, weights, validation, own_test)

    model = modules.state_dict(experiment.model, weights)
    personal = {reply.client: reply.personal for reply in tested} if len(tested) > 1 else {}
    reasons = [reason for scores in state.stopping if (reason := scores.reason(spec.stopping))]
    summary = {
        "status": "finished",
        "spec": manifest["spec"],
        "plan": manifest["plan"],
        "inputs": scaling_note(manifest["data"]),
        "parameters": sum(parameter.numel() for parameter in modules.trainable(experiment.model).values()),
        "personal": _personal_names(experiment),
        "rounds_run": state.round,
        "stopped_by": reasons[0] if reasons else None,
        **scores,
        "samples": sum(row["samples"] for row in history),
        "bytes": {way: sum(row[f"bytes_{way}"] for row in history) for way in ("up", "down")},
        "weights_sha256": arrays.sha256(model | arrays.flatten(personal)),
        "seconds": seconds,
        "skew": skew.overall(experiment.counts),
        "history": history,
        "clients": clients,
    }
    summary["warnings"] = [*problem_sentences(experiment.problems), *unscored_warnings(experiment.task, summary)]
    if observer.reachable:
        summary["untested"] = [client["site"] for client in clients if not client["test_rows"]]
    has_personal = summary["personal"] and personal and not observer.reachable
    folder.publish(summary, {MODEL: model} | ({PERSONAL: personal} if has_personal else {}))


def _read_history(folder: RunFolder, rounds: int) -> tuple[list[Json], float]:
    """Return each round's row and the time of all. Records are read one at a time, as many clients' rows are large."""
    history = []
    seconds = 0.0
    for round_ in range(rounds + 1):
        record = folder.read_json(record_name(round_))
        history.append(record["round"])
        seconds += record["seconds"]
    return history, seconds


def _require_a_model(experiment: Experiment, state: ServerState, history: list[Json]) -> None:
    if state.aggregations:
        return
    failures = [failure for row in history for failure in row.get("failures", [])]
    why = f" {Failure(**failures[0]).error()}" if failures else ""
    quorum = experiment.attendance.quorum
    raise FlkitError(f"None of the {state.round} rounds had its quorum of {quorum}, so there is no model.{why}")


def _client_rows(experiment: Experiment, manifest: Json, history: list[Json], tested: list[Reply]) -> list[Json]:
    data = manifest["data"]
    sites = [] if experiment.spec.pools_data else site_names(data.get("table", data), manifest["spec"])
    clients = client_assessments(experiment.task, experiment.counts, [reply.sums for reply in tested], sites)
    if experiment.spec.shapley:
        for client in clients:
            client["shapley"] = sum(row["shapley"][client["client"]] for row in history if "shapley" in row)
    return clients


def _personal_names(experiment: Experiment) -> list[str]:
    """Return the names of the tensors in which the clients' own models may differ."""
    if experiment.spec.pools_data:
        return []
    if experiment.strategy.client_half.overrides("personalize"):
        return sorted(modules.tensors(experiment.model))
    return sorted(experiment.strategy.local_weights)


def _mean_local_weights(experiment: Experiment) -> Weights:
    local_weights = (client.part(LOCAL_WEIGHTS, selected=True) for client in experiment.clients)
    return arrays.weighted_mean(local_weights, experiment.counts.sum(axis=1).tolist())


def _validation_sums(experiment: Experiment, observer: Observer, round_: int, weights: Weights) -> MetricSums:
    """Score the selected round on the validation rows again, if the task has thresholds to choose on them."""
    replies = observer.score_selected(round_, weights, "validation") if experiment.task.has_curves else []
    return pooled((reply.sums for reply in replies), experiment.task.n_counted_classes)


def _scores_of_one_model(
    experiment: Experiment,
    score_centrally: CentralScorer | None,
    row: Json,
    weights: Weights,
    validation: MetricSums,
    own_test: MetricSums,
) -> Json:
    """Return the scores of a federation, or of pooled data. A personalized one is scored on each client's own rows."""
    personalized = experiment.strategy.personalizes and not experiment.spec.is_baseline
    # The clients' test rows add up to the whole split, unless a table of counts left some out.
    covers_the_split = own_test.rows == len(experiment.data.rows["test"])
    whole_test = own_test
    if score_centrally and (personalized or not covers_the_split):
        whole_test = score_centrally([weights], "test")[0]
    test = own_test if personalized else whole_test
    scores = {
        "best_round": row["round"],
        "validation": {name: row[f"validation_{name}"] for name in METRICS if f"validation_{name}" in row},
        **assessment(experiment.task, validation, test),
    }
    if personalized and score_centrally:
        scores["global_test"] = whole_test.scores()
    return scores


def _scores_of_lone_clients(
    experiment: Experiment, observer: Observer, state: ServerState, own_test: MetricSums, clients: list[Json]
) -> Json:
    """Score each client's model on everyone's rows, and add those scores to `clients`.

    On its own rows, a client that has only one class would be perfect.
    """
    shown = ("accuracy", experiment.task.headline_metric)
    sums: dict[str, list[MetricSums]] = {}
    for split in ("validation", "common validation", "common test"):
        sums[split] = [reply.sums for reply in observer.score_selected(state.round, state.selected_weights, split)]
        for row, own in zip(clients, sums[split], strict=True):
            scores = own.scores(brief=True)
            row |= {f"{split.replace(' ', '_')}_{name}": scores[name] for name in shown if name in scores}
    validation = [own.scores() for own in sums["common validation"]]
    best = max(range(len(validation)), key=lambda client: merit(validation[client], experiment.selection_metric))
    of_best = assessment(experiment.task, sums["common validation"][best], sums["common test"][best])
    return of_best | {
        "best_round": state.stopping[best].selected(experiment.spec.select),
        "validation": _mean_scores(validation),
        "test": _mean_scores([own.scores() for own in sums["common test"]]),
        "own_test": own_test.scores(),
        "best_client": {"client": best, "validation": validation[best], "test": of_best["test"]},
    }


def _mean_scores(all_scores: list[Scores]) -> Scores:
    """Return the mean of each metric that is defined for every client."""
    names = [name for name in all_scores[0] if all(name in scores for scores in all_scores)]
    return {name: fmean(scores[name] for scores in all_scores) for name in names}
