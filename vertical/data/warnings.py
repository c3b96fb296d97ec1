"""What to know before trusting the scores: columns that give the label away, and classes too rare to learn."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...datasets.reporting.notes import GIVES_AWAY, LEAK_CURE
from ...datasets.tables.features.label_leaks import scores_alone
from ...shared.arrays import Array, Rows
from ...shared.storage.run_folder import Json
from ..evaluation.scores import chance
from ..reporting.findings import METRIC_TITLES, listed, metrics
from ..target import Target
from .cohort import MIN_ROWS, Cohort

_RARE = 10
# A share of the way from chance to a perfect score, and how many times the next column's share stands out.
_STRONG = 0.5
_STANDS_OUT = 1.6
_FEWEST_COLUMNS = 6


def single_column_scores(cohort: Cohort, used: dict[str, list[str]]) -> list[Json]:
    """The headline score of each column alone, best first. It is only reported, and steers no model."""
    regression = cohort.target.task == "regression"
    found: list[Json] = [
        {"party": party, "column": column, "score": score}
        for party, columns in used.items()
        for column, score in scores_alone(cohort.frames[party][columns], cohort.labels, regression=regression).items()
    ]
    return sorted(found, key=lambda one: -one["score"])


def leaking_columns(columns: list[Json], target: Target) -> list[str]:
    return [one["column"] for one in columns if _share(one, target) >= GIVES_AWAY]


def leak_notes(columns: list[Json], target: Target) -> list[str]:
    shares = [_share(one, target) for one in columns]
    title = _title(target)
    named = [f'"{one["column"]}" at {one["party"]} ({title} {one["score"]:.3f} alone)' for one in columns]
    if given := [name for name, share in zip(named, shares, strict=True) if share >= GIVES_AWAY]:
        return [f"Column {name} gives the label away. {LEAK_CURE}" for name in given[:5]]
    if len(shares) >= _FEWEST_COLUMNS and shares[0] >= max(_STRONG, _STANDS_OUT * shares[1]):
        return [f"Column {named[0]} is far stronger than any other, and may leak the label. {LEAK_CURE}"]
    return []


def embedding_leak_notes(cohort: Cohort, embeddings: dict[str, pd.DataFrame], rows: Rows) -> list[str]:
    """Over the network no one holds both a party's columns and the label, so a copy shows only in the embeddings."""
    if len(rows) < MIN_ROWS:
        return []
    seen = replace(
        cohort, frames={name: one.take(rows) for name, one in embeddings.items()}, labels=cohort.labels[rows]
    )
    best = {one["party"]: one for one in reversed(single_column_scores(seen, seen.columns))}
    return [
        f"The embeddings of {party} give the label away ({_title(cohort.target)} {one['score']:.3f} alone), so these "
        "scores may be too good. If it has a copy of the label, or a column that is filled in after the outcome, have "
        "it --drop that, and train again with another --out."
        for party, one in best.items()
        if _share(one, cohort.target) >= GIVES_AWAY
    ]


def _title(target: Target) -> str:
    return METRIC_TITLES[metrics(target.task)[1]]


def _share(column: Json, target: Target) -> float:
    return float((column["score"] - chance(target)) / (1 - chance(target)))


def rare_class_notes(target: Target, labels: Array) -> list[str]:
    if not target.classes:
        return []
    counts = np.bincount(labels, minlength=len(target.classes))
    rare = [f'"{name}" ({count})' for name, count in zip(target.classes, counts, strict=True) if count < _RARE]
    return [f"Classes with under {_RARE} rows are hard to learn and to score: {listed(rare, 5)}."] if rare else []


# Former names, until their importers have moved.
telling_parties = embedding_leak_notes
giveaways = leaking_columns
leaks = leak_notes
single_columns = single_column_scores
