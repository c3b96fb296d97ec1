"""What a run's findings and report say of absent clients and of Shapley values."""

from collections import defaultdict
from itertools import groupby

from ...shared.storage.run_folder import Json

_MOST_NAMED = 5


def news(row: Json) -> list[str]:
    """What must not scroll by unseen while a run is going."""
    failed = [f"Client {f['client']} failed in round {row['round']}. {f['reason']}" for f in row.get("failures", [])]
    more = [f"So did {len(failed) - _MOST_NAMED} more."] if len(failed) > _MOST_NAMED else []
    skipped = [f"Round {row['round']} is skipped: too few clients."] if row.get("skipped") else []
    return failed[:_MOST_NAMED] + more + skipped


def findings(summary: Json) -> list[str]:
    history = summary["history"]
    away = defaultdict[int, list[int]](list)
    failed = defaultdict[int, list[Json]](list)
    for row in history:
        for client in row.get("absent", []):
            away[client].append(row["round"])
        for failure in row.get("failures", []):
            failed[failure["client"]].append(failure | {"round": row["round"]})
    found = [
        f"Client {client} failed in {_rounds([f['round'] for f in failures])}. {failures[0]['reason']}"
        for client, failures in sorted(failed.items())[:_MOST_NAMED]
    ]
    if len(away) > _MOST_NAMED:
        found.append(f"{len(away)} clients were absent at times, {sum(map(len, away.values()))} times in all.")
    elif away:
        found.append(f"Absent: {'; '.join(f'client {c} in {_rounds(rounds)}' for c, rounds in sorted(away.items()))}.")
    if skipped := [row["round"] for row in history if row.get("skipped")]:
        found.append(f"Skipped for want of a quorum: {_rounds(skipped)}.")
    return found + _gap(history[summary["best_round"]]) + _shapley(summary)


def _gap(row: Json) -> list[str]:
    if not row.get("missing"):
        return []
    unseen = sum(share == 1 for share in row["missing_by_class"])
    how = f"a lower bound: {unseen} of the classes had no rows, and count as wrong" if unseen else "an estimate"
    views = {"those present": "accuracy_present", "an observer of all": "accuracy_all"}
    saw = ", and ".join(f"{row[key]:.3f} to {who}" for who, key in views.items() if key in row)
    return [
        f"In the round reported, {row['missing']:.0%} of the validation rows were missing, so its validation score is "
        f"{how}. Its accuracy was {saw}."
    ]


def _shapley(summary: Json) -> list[str]:
    totals = {client["client"]: client["shapley"] for client in summary["clients"] if "shapley" in client}
    if not totals:
        return []
    ranked = sorted(totals, key=lambda client: -totals[client])
    shown = ranked if len(ranked) <= _MOST_NAMED else [*ranked[: _MOST_NAMED - 1], ranked[-1]]
    which = "" if shown == ranked else f", the {_MOST_NAMED - 1} highest and the lowest"
    return [f"Shapley values over all rounds{which}: {', '.join(f'client {c} {totals[c]:+.3f}' for c in shown)}."]


def _rounds(numbers: list[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    if len(spans) > _MOST_NAMED:
        return f"{len(numbers)} rounds"
    return f"round{'s' * (len(numbers) > 1)} {', '.join(spans)}"
