"""Pieces of sentences that several packages need."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int = 12) -> str:
    """List names with commas, and past the first `most` say only how many more there are."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed
