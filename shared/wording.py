"""Pieces of sentences that several packages need."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int = 12) -> str:
    """List names with commas, and past the first `most` say only how many more there are."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def event_sentence(label: str, classes: Sequence[str]) -> str:
    """Say which of a label's two classes is the event, and how to choose the other."""
    other, event = classes
    return f'The event (the positive class) is that "{label}" is "{event}"; --positive "{other}" chooses the other.'
