"""The audit in words and as tables."""

from ...shared.storage.run_folder import Json
from ..spec import PRIVATE, SPLIT

_ATTACKS = {"gradients": "gradients alone", "with_columns": "gradients and own columns", "columns_alone": "own columns"}


def audit_text(summary: Json, title: str) -> list[str]:
    audit = summary.get("audit")
    spec = summary["spec"]
    if not audit:
        return []
    sentences = [
        f"{PRIVATE} is what a deployment gives: labels noised at ε = {spec['epsilon']:g}, and "
        f"{spec['private_embedding']} numbers a row."
    ]
    plain, private = (_worst(audit[name], "gradients") for name in (SPLIT, PRIVATE))
    if plain is not None and private is not None:
        sentences.append(
            f"From gradients alone, a party recovers labels at {title} {plain:.2f}, and {private:.2f} when protected."
        )
    if columns := [r2 for party in audit[PRIVATE].values() for r2 in party["columns"].values()]:
        sentences.append(
            f"From protected embeddings, columns can be rebuilt at R² {min(columns):.2f} to {max(columns):.2f}."
        )
    return sentences


def label_rows(audit: Json) -> list[Json]:
    return [
        {"party": party, "model": model} | {words: found["labels"][key] for key, words in _ATTACKS.items()}
        for model, parties in audit.items()
        for party, found in parties.items()
    ]


def column_rows(audit: Json) -> list[Json]:
    return [
        {"party": party, "column": column} | {model: audit[model][party]["columns"].get(column) for model in audit}
        for party, found in audit[SPLIT].items()
        for column in found["columns"]
    ]


def _worst(parties: Json, attack: str) -> float | None:
    return max((one["labels"][attack] for one in parties.values() if one["labels"][attack] is not None), default=None)
