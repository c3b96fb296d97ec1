"""What to know before trusting the scores: columns that give the label away, and classes too rare to learn."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...datasets.reporting.notes import LEAK_CURE
from ...datasets.tables.features.label_leaks import leak_scores, scores_alone
from ...shared.arrays import Array, Rows
from ...shared.storage.run_folder import Json
from ...shared.tasks.task import Task
from ..wording import METRIC_TITLES, join_words
from .cohort import MIN_ROWS, Cohort

_RARE_CLASS_ROWS = 10
_MAX_NAMED = 5

# A column's strength is how far its score lies on the way from chance (0) to a perfect score (1).
_NEAR_PERFECT_STRENGTH = 0.9
# A column is suspicious if it is this strong, and this many times as strong as the next of this many columns.
_OUTLIER_STRENGTH = 0.5
_OUTLIER_RATIO = 1.6
_OUTLIER_MIN_COLUMNS = 6


def single_column_scores(cohort: Cohort, columns_by_party: dict[str, list[str]]) -> list[Json]:
    """Return each column's "party", "column", headline "score" alone and whether it "copies_label", best first.

    This is only reported. No model is chosen by it.
    """
    regression = not cohort.task.classes
    scored: list[Json] = []
    for party, columns in columns_by_party.items():
        frame = cohort.frames[party][columns]
        copies = leak_scores(frame, cohort.labels, regression=regression)
        for column, score in scores_alone(frame, cohort.labels, regression=regression).items():
            scored.append({"party": party, "column": column, "score": score, "copies_label": column in copies})
    return sorted(scored, key=lambda column: -column["score"])


def leak_notes(scored: list[Json], task: Task) -> list[str]:
    """Return notes on those of the `single_column_scores` that copy the label, or on one that towers over the rest."""

    def describe(column: Json) -> str:
        return f'Column "{column["column"]}" at {column["party"]} ({_score_text(column, task)} alone)'

    copies = [column for column in scored if column["copies_label"]]
    if copies:
        return [f"{describe(column)} gives the label away. {LEAK_CURE}" for column in copies[:_MAX_NAMED]]
    if len(scored) < _OUTLIER_MIN_COLUMNS:
        return []
    best, runner_up = scored[:2]
    if _strength(best, task) >= max(_OUTLIER_STRENGTH, _OUTLIER_RATIO * _strength(runner_up, task)):
        return [f"{describe(best)} is far stronger than any other, and may leak the label. {LEAK_CURE}"]
    return []


def leaking_columns(scored: list[Json], task: Task) -> list[str]:
    """Return the label holder's columns through which gradients would reveal the true labels, despite their noise.

    Any column that predicts the label almost perfectly does that, whether or not it is an honest predictor.
    """
    return [
        column["column"]
        for column in scored
        if column["copies_label"] or _strength(column, task) >= _NEAR_PERFECT_STRENGTH
    ]


def embedding_leak_notes(cohort: Cohort, embeddings: dict[str, pd.DataFrame], rows: Rows) -> list[str]:
    """Return a note for each party whose embeddings of these rows give the label away.

    In a deployment no one has both a party's columns and the label, so a copy of the label shows only in embeddings.
    """
    if len(rows) < MIN_ROWS:
        return []
    frames = {party: frame.take(rows) for party, frame in embeddings.items()}
    received = replace(cohort, frames=frames, labels=cohort.labels[rows])
    best_copies: dict[str, Json] = {}
    for column in single_column_scores(received, received.columns):
        if column["copies_label"]:
            best_copies.setdefault(column["party"], column)
    return [
        f"The embeddings of {party} give the label away ({_score_text(column, cohort.task)} alone), so these "
        "scores may be too good. If it has a copy of the label, or a column that is filled in after the outcome, have "
        "it --drop that, and train again with another --out."
        for party, column in best_copies.items()
    ]


def rare_class_notes(task: Task, labels: Array) -> list[str]:
    """Return a note on the classes that have too few rows, if there are any."""
    if not task.classes:
        return []
    counts = np.bincount(labels, minlength=len(task.classes))
    rare = [f'"{name}" ({rows})' for name, rows in zip(task.classes, counts, strict=True) if rows < _RARE_CLASS_ROWS]
    if not rare:
        return []
    return [
        f"Classes with under {_RARE_CLASS_ROWS} rows are hard to learn and to score: {join_words(rare, _MAX_NAMED)}."
    ]


def _strength(column: Json, task: Task) -> float:
    return float((column["score"] - task.chance) / (1 - task.chance))


def _score_text(column: Json, task: Task) -> str:
    return f"{METRIC_TITLES[task.headline_metric]} {column['score']:.3f}"
