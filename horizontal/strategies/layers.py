"""Picking a model's tensors by the layers that own them."""

from collections.abc import Collection, Iterable


def in_layers(names: Iterable[str], layers: Collection[str]) -> list[str]:
    """Return those of the tensors' names that belong directly to one of these layers."""
    return [name for name in names if name.rpartition(".")[0] in layers]


def head_and_body(names: Iterable[str], layers: list[str]) -> tuple[list[str], list[str]]:
    """Divide the tensors' names into those of the last layer to run, and the rest."""
    names = list(names)
    head = in_layers(names, layers[-1:])
    return head, [name for name in names if name not in head]
