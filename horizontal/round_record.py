"""A round's record: a row for the round, and one for each client."""

import numpy as np

from ..shared.arrays import nbytes
from ..shared.storage.run_folder import Json
from ..shared.tasks.metrics import MetricSums, pooled
from .federation import Reply
from .rounds import Events, State
from .spec import Spec

_COSTS = ("bytes_up", "bytes_down", "samples")


def record(spec: Spec, state: State, events: Events, absent: list[int], observed: list[Reply] | None) -> Json:
    """`observed` is what the absent would have scored, which only a simulation knows."""
    clients = _clients(state, events, absent, observed or [])
    row = {
        "round": state.round,
        **{f"validation_{name}": value for name, value in state.score.items()},
        **pooled(reply.tally for reply in events.updates).scores("train_"),
        "clients_trained": len(events.updates),
        **{key: sum(client[key] for client in clients.values()) for key in _COSTS},
    }
    if not spec.is_baseline:
        row |= {"absent": absent, "skipped": events.skipped}
    if not spec.is_baseline and not spec.server_validates:
        row |= _both_ways(state, events, observed)
    if events.failures:
        row["failures"] = [{"client": failure.client, "reason": failure.reason} for failure in events.failures]
    if shares := events.shares:
        trained = [update.client for update in events.updates]
        for name, values in (("shapley", shares.values), ("shapley_error", shares.errors)):
            own = dict(zip(trained, values.tolist(), strict=True))
            row[name] = [own.get(client, 0.0) for client in range(spec.clients)]
            for client, value in own.items():
                clients[client][name] = value
        row["shapley_gain"] = shares.gain
    return {"round": row, "clients": list(clients.values())}


def _clients(state: State, events: Events, absent: list[int], observed: list[Reply]) -> dict[int, Json]:
    away = set(absent)
    clients: dict[int, Json] = {
        number: {"round": state.round, "client": number, "present": number not in away} | dict.fromkeys(_COSTS, 0)
        for number in sorted({*events.present, *absent})
    }
    scores = [reply for reply in (*events.scores, *observed) if reply.tally.sound]
    everyone = pooled(reply.tally for reply in scores)
    for reply in scores:
        clients[reply.client] |= reply.tally.scores("validation_")
        if (others := MetricSums(everyone.confusion - reply.tally.confusion, 0)).rows:
            clients[reply.client] |= {"others_accuracy": others.accuracy, "others_macro_f1": others.macro_f1}
    for task in events.tasks:
        clients[task.client]["bytes_down"] = nbytes(task.weights) + nbytes(task.control)
    for reply in events.updates:
        sent = nbytes(reply.weights) + nbytes(reply.control)
        clients[reply.client] |= {"bytes_up": sent, "samples": reply.samples, **reply.tally.scores("train_")}
    return clients


def _both_ways(state: State, events: Events, observed: list[Reply] | None) -> Json:
    seen = pooled(reply.tally for reply in events.scores)
    everyone = pooled([] if observed is None else (reply.tally for reply in events.scores + observed))
    row: Json = {
        f"{name}_{who}": getattr(tally, name)
        for who, tally in (("present", seen), ("all", everyone))
        for name in ("accuracy", "macro_f1")
        if tally.rows
    }
    missing = (state.census - (seen.confusion.sum(axis=1) if seen.rows else 0)).clip(min=0)
    row["missing"] = float(missing.sum() / state.census.sum())
    return row | ({"missing_by_class": (missing / np.maximum(state.census, 1)).tolist()} if missing.any() else {})
