"""Dividing the rows into training, validation and test rows for cross-validation."""

from dataclasses import dataclass

import numpy as np

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.errors import InputError
from ..spec import ComparisonSpec

SINGLE_LABEL_MESSAGE = (
    "No fold's held-out rows have two different labels. Change --folds, or add rows of the rare ones."
)
_VALIDATION_SHARE = 0.15
_MAX_VALIDATION_ROWS = 20_000
_MIN_GROUPS = 10


@dataclass(frozen=True)
class Fold:
    """One division of the rows.

    Attributes:
        number: The fold's number, from 1. The final model's fold is 0.
        train: The rows to train on.
        validation: The rows that choose the epoch to keep. There are none without early stopping.
        test: The held-out rows, which choose nothing.
    """

    number: int
    train: Rows
    validation: Rows
    test: Rows

    @classmethod
    def whole(cls, rows: int) -> "Fold":
        """Return the final model's fold, in which every row trains."""
        return cls(0, np.arange(rows), np.arange(0), np.arange(0))

    @property
    def has_validation(self) -> bool:
        return len(self.validation) > 0

    def for_training(self, spec: ComparisonSpec) -> "Fold":
        """Return the fold as `spec` uses it: without early stopping, the validation rows train too."""
        if spec.patience or not self.has_validation:
            return self
        return Fold(self.number, np.union1d(self.train, self.validation), np.arange(0), self.test)


def make_folds(spec: ComparisonSpec, labels: Array, groups: Rows | None = None) -> list[Fold]:
    """Draw the folds from the seed. Rows with the same number in `groups`, which count from 0, stay together."""
    if groups is not None:
        return _grouped_folds(spec, groups)
    folds = []
    for number, (train, test) in enumerate(_train_test_splits(spec, labels), start=1):
        size = min(round(_VALIDATION_SHARE * len(train)), _MAX_VALIDATION_ROWS) if spec.patience else 0
        set_aside = seeds.rng(spec.seed, "validation", number).choice(len(train), size, replace=False)
        folds.append(Fold(number, np.delete(train, set_aside), train[set_aside], test))
    return folds


def _train_test_splits(spec: ComparisonSpec, labels: Array) -> list[tuple[Rows, Rows]]:
    # Importing scikit-learn takes a second, and predicting does not need it.
    from sklearn.model_selection import RepeatedKFold, train_test_split

    rows = np.arange(len(labels))
    if spec.blog:
        return [train_test_split(rows, test_size=0.2, stratify=labels, random_state=42)]
    # Parties see the folds, so stratified ones would tell them about the labels.
    seed = seeds.derive(spec.seed, "folds")
    if spec.folds == 1:
        return [train_test_split(rows, test_size=0.2, random_state=seed)]
    return list(RepeatedKFold(n_splits=spec.folds, n_repeats=spec.repeats, random_state=seed).split(rows))


def _grouped_folds(spec: ComparisonSpec, groups: Rows) -> list[Fold]:
    """Draw folds of groups, and put each row where its group is."""
    n_groups = groups.max() + 1
    if n_groups < max(_MIN_GROUPS, spec.folds or 1):
        raise InputError(
            f"By a column that is named like an ID, the rows belong to only {n_groups} patients, too few to hold some "
            "out. Add others, or rename the column if it is no ID."
        )

    def rows_of(chosen_groups: Rows) -> Rows:
        return np.flatnonzero(np.isin(groups, chosen_groups))

    return [
        Fold(fold.number, rows_of(fold.train), rows_of(fold.validation), rows_of(fold.test))
        for fold in make_folds(spec, np.zeros(n_groups))
    ]
