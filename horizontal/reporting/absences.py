"""What a run says of absent and failed clients, and of Shapley values.

A site's copy of the history lacks `failures` and `missing_by_class`, which would tell it about another site.
"""

from collections import defaultdict

from ...shared.storage.run_folder import Json
from ..federation import Failure

_MAX_NAMED = 5


def news(record: Json) -> list[str]:
    """Return the lines about one round that must stay on the screen while the run goes on."""
    failures = record.get("failures", [])
    lines = [
        f"{Failure(**failure).subject} failed in round {record['round']}. {failure['reason']}"
        for failure in failures[:_MAX_NAMED]
    ]
    if len(failures) > _MAX_NAMED:
        lines.append(f"So did {len(failures) - _MAX_NAMED} more.")
    if record.get("skipped"):
        lines.append(f"Round {record['round']} is skipped: too few clients.")
    return lines


def findings(summary: Json) -> list[str]:
    """Return the overview's sentences on failures, absences, skipped rounds and Shapley values."""
    history = summary["history"]
    sites = _site_names(summary)
    sentences = _failures(history, sites) + _absences(history, sites)
    skipped = [record["round"] for record in history if record.get("skipped")]
    if skipped:
        sentences.append(f"Skipped for want of a quorum: {_format_rounds(skipped)}.")
    return sentences + _missing_validation_rows(history[summary["best_round"]]) + _shapley_totals(summary, sites)


def _site_names(summary: Json) -> dict[int, str]:
    """Return the names of the clients that have one. A site's copy lists the other sites only among its options."""
    named = {client["client"]: client["site"] for client in summary["clients"] if "site" in client}
    return named | dict(enumerate(summary["spec"].get("sites", [])))


def _called(client: int, sites: dict[int, str]) -> str:
    return f"site {sites[client]}" if client in sites else f"client {client}"


def _failures(history: list[Json], sites: dict[int, str]) -> list[str]:
    """Say in which rounds each client failed, and why it first did."""
    rounds = defaultdict[int, list[int]](list)
    first: dict[int, Failure] = {}
    for record in history:
        for failure in record.get("failures", []):
            client = failure["client"]
            rounds[client].append(record["round"])
            first.setdefault(client, Failure(client, failure["reason"], site=sites.get(client)))
    return [
        f"{first[client].subject} failed in {_format_rounds(rounds[client])}. {first[client].reason}"
        for client in sorted(rounds)[:_MAX_NAMED]
    ]


def _absences(history: list[Json], sites: dict[int, str]) -> list[str]:
    """Say in which rounds each client was absent, or only how often if many were."""
    rounds = defaultdict[int, list[int]](list)
    for record in history:
        for client in record.get("absent", []):
            rounds[client].append(record["round"])
    if not rounds:
        return []
    if len(rounds) > _MAX_NAMED:
        return [f"{len(rounds)} clients were absent at times, {sum(map(len, rounds.values()))} times in all."]
    listing = "; ".join(f"{_called(client, sites)} in {_format_rounds(rounds[client])}" for client in sorted(rounds))
    return [f"Absent: {listing}."]


def _missing_validation_rows(record: Json) -> list[str]:
    """Say how far the reported round's validation score can be trusted, if some rows were missing from it."""
    if not record.get("missing"):
        return []
    text = (
        f"In the round reported, {record['missing']:.0%} of the validation rows were missing, so its validation score"
    )
    unseen_classes = record.get("missing_by_class", []).count(1)
    if "missing_by_class" not in record:
        text += " is not exact."
    elif unseen_classes:
        text += f" is a lower bound: {unseen_classes} of the classes had no rows, and count as wrong."
    else:
        text += " is an estimate."
    views = {"accuracy_present": "those present", "accuracy_all": "an observer of all"}
    accuracies = [f"{record[key]:.3f} to {who}" for key, who in views.items() if key in record]
    if accuracies:
        text += f" Its accuracy was {', and '.join(accuracies)}."
    if "selection_loss" in record:
        text += " In choosing the round, an absent client counted with the loss that it had last reported."
    return [text]


def _shapley_totals(summary: Json, sites: dict[int, str]) -> list[str]:
    """List the clients' Shapley values, from the highest."""
    totals = {client["client"]: client["shapley"] for client in summary["clients"] if "shapley" in client}
    if not totals:
        return []
    ranked = sorted(totals, key=lambda client: -totals[client])
    selection = ""
    if len(ranked) > _MAX_NAMED:
        ranked = [*ranked[: _MAX_NAMED - 1], ranked[-1]]
        selection = f", the {_MAX_NAMED - 1} highest and the lowest"
    listing = ", ".join(f"{_called(client, sites)} {totals[client]:+.3f}" for client in ranked)
    return [f"Shapley values over all rounds{selection}: {listing}."]


def _format_rounds(numbers: list[int]) -> str:
    """Format ascending round numbers as "rounds 1–3, 7", or only count them if they are scattered."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1].append(number)
        else:
            spans.append([number])
    if len(spans) > _MAX_NAMED:
        return f"{len(numbers)} rounds"
    listing = ", ".join(f"{span[0]}–{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return f"rounds {listing}" if len(numbers) > 1 else f"round {listing}"
