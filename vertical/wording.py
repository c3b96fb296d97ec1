"""Words that errors, notes and reports have in common."""

from collections.abc import Iterable

METRIC_TITLES = {"accuracy": "accuracy", "auc": "AUC", "f1": "F1", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}


def join_words(words: Iterable[str], limit: int = 100) -> str:
    """Return "a, b and c". Words beyond `limit` are only counted, as in "a, b and 3 more"."""
    words = list(words)
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit} more"]
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} and {words[-1]}"
