"""Which folds train side by side, and how the work is divided among workers.

Folds that train side by side affect each other's rounding. So the groups depend only on the options and the data, and
never on the number of workers or on an interruption.
"""

from ...shared.sequences import in_even_parts
from ..data.folds import Fold
from ..spec import BOOSTING, CENTRALIZED, PRIVATE, SPLIT
from ..splitnn.networks import CHUNK_ROWS
from .comparison import CrossValidation, WorkItem

_MAX_GROUP_BYTES = 400_000_000
# Where fewer folds fit, arithmetic outweighs the cost of calls, and the folds are better spread over workers.
_MIN_GROUP_SIZE = 4
# Larger groups would save little, and lose more work to an interruption.
_MAX_GROUP_SIZE = 20
_SLOWEST_FIRST = (BOOSTING, PRIVATE, SPLIT, CENTRALIZED)


def group_folds(comparison: CrossValidation, folds: list[Fold]) -> list[list[Fold]]:
    """Divide the folds into as few groups of even size as fit in memory."""
    if len(folds) == 1:
        return [folds]
    folds_that_fit = _MAX_GROUP_BYTES // _bytes_per_fold(comparison, folds[0])
    group_size = min(folds_that_fit, _MAX_GROUP_SIZE) if folds_that_fit >= _MIN_GROUP_SIZE else 1
    return in_even_parts(folds, group_size)


def work_items(comparison: CrossValidation, fold_groups: list[list[Fold]]) -> list[WorkItem]:
    """Return one item for each group of folds. A single group is divided by model, so that workers can share it."""
    if len(fold_groups) > 1:
        return [WorkItem(folds, comparison.models) for folds in fold_groups]
    (folds,) = fold_groups
    model_groups = comparison.model_groups(comparison.models, len(folds))
    if len(folds) == 1:
        order = [*_SLOWEST_FIRST, *comparison.cohort.frames]
        return [WorkItem(folds, names) for names in sorted(model_groups, key=lambda names: order.index(names[0]))]
    items = [WorkItem(folds, names) for names in model_groups if names != [BOOSTING]]
    if [BOOSTING] in model_groups:
        # Boosting gains nothing from a group, and its short items fill the gaps at the end.
        items += [WorkItem([fold], [BOOSTING]) for fold in folds]
    return items


def _bytes_per_fold(comparison: CrossValidation, fold: Fold) -> int:
    """Estimate the memory that one fold takes, for its data and for its networks in training."""
    spec = comparison.spec
    n_rows = len(comparison.cohort.labels)
    n_parties = len(comparison.widths)
    pooled_width = sum(comparison.widths.values())

    training_batch = min(spec.batch_size or n_rows, n_rows)
    # Predicting keeps no autograd graph, so a row takes about a third as much.
    prediction_batch = min(CHUNK_ROWS, len(fold.test)) // 3
    batch = max(training_batch, prediction_batch)
    encoder_widths = comparison.widths | {CENTRALIZED: pooled_width}
    network_bytes = comparison.trainer.network_bytes(encoder_widths, n_parties, fold, batch)

    # Inputs are held three times (by party, pooled and stacked), and so are the embeddings of the refit.
    floats_per_row = 3 * pooled_width + n_parties * (3 * spec.private_embedding + 4)
    return 4 * n_rows * floats_per_row + network_bytes
