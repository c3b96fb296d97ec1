"""Which rows train, which stop the training, and which are held out."""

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
_MOST_VALIDATION_ROWS = 20_000
_FEWEST_GROUPS = 10


@dataclass(frozen=True)
class Fold:
    """`validation` is taken out of the training rows, and is empty without early stopping."""

    number: int
    train: Rows
    validation: Rows
    test: Rows

    @classmethod
    def whole(cls, rows: int) -> "Fold":
        return cls(0, np.arange(rows), np.arange(0), np.arange(0))

    def stopping(self, spec: ComparisonSpec) -> "Fold":
        return self.for_training(spec)

    def for_training(self, spec: ComparisonSpec) -> "Fold":
        """For a training that does not stop early, the validation rows train too."""
        if spec.patience or not len(self.validation):
            return self
        return Fold(self.number, np.union1d(self.train, self.validation), np.arange(0), self.test)


def make_folds(spec: ComparisonSpec, labels: Array, groups: Rows | None = None) -> list[Fold]:
    """With `groups`, which count from 0, those are dealt out, and the rows go with them."""
    from sklearn.model_selection import RepeatedKFold, train_test_split  # A second, which predicting need not spend.

    if groups is not None:
        if (count := groups.max() + 1) < max(_FEWEST_GROUPS, spec.folds or 1):
            raise InputError(
                f"By a column that is named like an ID, the rows belong to only {count} patients, too few to hold some "
                "out. Add others, or rename the column if it is no ID."
            )
        return [
            Fold(
                fold.number,
                *(np.flatnonzero(np.isin(groups, part)) for part in (fold.train, fold.validation, fold.test)),
            )
            for fold in make_folds(spec, np.zeros(count))
        ]
    rows = np.arange(len(labels))
    seed = seeds.derive(spec.seed, "folds")
    # Not stratified, but for the blog's: parties see the folds, and stratified ones would tell them about the labels.
    if spec.blog:
        splits = [train_test_split(rows, test_size=0.2, stratify=labels, random_state=42)]
    elif spec.folds == 1:
        splits = [train_test_split(rows, test_size=0.2, random_state=seed)]
    else:
        splits = list(RepeatedKFold(n_splits=spec.folds, n_repeats=spec.repeats, random_state=seed).split(rows))
    folds = []
    for number, (train, test) in enumerate(splits, start=1):
        size = min(round(_VALIDATION_SHARE * len(train)), _MOST_VALIDATION_ROWS) if spec.patience else 0
        places = seeds.rng(spec.seed, "validation", number).choice(len(train), size, replace=False)
        folds.append(Fold(number, np.delete(train, places), train[places], test))
    return folds


# Former names, until their importers have moved.
ONE_LABEL = SINGLE_LABEL_MESSAGE
