"""A round's record: a row for the round, and one for each client."""

import numpy as np

from ...shared.stats.shapley import ShapleyValues
from ...shared.storage.run_folder import Json
from ...shared.tasks.metrics import MetricSums, accuracy, macro_f1, pooled
from ..federation import Reply
from ..rounds import RoundEvents, ServerState
from ..spec import Spec

_COSTS = ("bytes_up", "bytes_down", "samples")


def round_record(
    spec: Spec, state: ServerState, events: RoundEvents, absent: list[int], observed: list[Reply] | None
) -> Json:
    """Return the record of a round. `observed` is what the absent would have scored, which only a simulation knows."""
    clients = _client_rows(state, events, absent, observed or [])
    row = {
        "round": state.round,
        **{f"validation_{name}": value for name, value in state.scores.items()},
        **_pooled(state, events.trained).scores("train_"),
        "clients_trained": len(events.trained),
        **{key: sum(client[key] for client in clients.values()) for key in _COSTS},
    }
    if not spec.is_baseline:
        row |= {"absent": absent, "skipped": events.skipped}
    if not spec.is_baseline and not spec.server_validates:
        row |= _effect_of_absences(state, events, observed)
    if events.failures:
        row["failures"] = [failure.to_json() for failure in events.failures]
    if events.shapley:
        _add_shapley(row, clients, [reply.client for reply in events.trained], events.shapley, spec.clients)
    return {"round": row, "clients": list(clients.values())}


def _client_rows(state: ServerState, events: RoundEvents, absent: list[int], observed: list[Reply]) -> dict[int, Json]:
    away = set(absent)
    clients: dict[int, Json] = {
        number: {"round": state.round, "client": number, "present": number not in away} | dict.fromkeys(_COSTS, 0)
        for number in sorted({*events.present, *absent})
    }
    scored = [reply for reply in (*events.validated, *observed) if not reply.sums.diverged]
    everyone = _pooled(state, scored)
    for reply in scored:
        clients[reply.client] |= reply.sums.scores("validation_", brief=True)
        clients[reply.client] |= _scores_from_counts(everyone.without(reply.sums), "others_{}")
    for client, size in events.bytes_down.items():
        clients[client]["bytes_down"] = size
    for reply in events.trained:
        costs = {"bytes_up": events.bytes_up[reply.client], "samples": reply.samples}
        clients[reply.client] |= costs | reply.sums.scores("train_")
    return clients


def _effect_of_absences(state: ServerState, events: RoundEvents, observed: list[Reply] | None) -> Json:
    """Return the scores of those present and of all, and the share of the validation rows that was missing."""
    seen = _pooled(state, events.validated)
    row = _scores_from_counts(seen, "{}_present")
    if observed is not None:
        row |= _scores_from_counts(_pooled(state, events.validated + observed), "{}_all")
    class_counts = state.validation_class_counts
    missing = (class_counts - seen.actual).clip(min=0)
    row["missing"] = float(missing.sum() / class_counts.sum())
    if missing.any() and state.known_losses:
        row["selection_loss"] = state.known_losses.mean
    if missing.any() and len(class_counts) > 1:
        row["missing_by_class"] = (missing / np.maximum(class_counts, 1)).tolist()
    return row


def _add_shapley(
    row: Json, clients: dict[int, Json], trained: list[int], shapley: ShapleyValues, n_clients: int
) -> None:
    for name, values in (("shapley", shapley.values), ("shapley_error", shapley.errors)):
        by_client = dict(zip(trained, values.tolist(), strict=True))
        row[name] = [by_client.get(client, 0.0) for client in range(n_clients)]
        for client, value in by_client.items():
            clients[client][name] = value
    row["shapley_gain"] = shapley.gain


def _scores_from_counts(sums: MetricSums, key_pattern: str) -> Json:
    if not sums.rows or sums.n_classes == 1:
        return {}
    return {key_pattern.format("accuracy"): accuracy(sums), key_pattern.format("macro_f1"): macro_f1(sums)}


def _pooled(state: ServerState, replies: list[Reply]) -> MetricSums:
    return pooled((reply.sums for reply in replies), len(state.validation_class_counts))
