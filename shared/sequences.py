"""Helpers that divide a sequence into groups."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group the items that have equal keys. Groups and their members keep the order of `items`."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def in_even_parts[Item](items: Sequence[Item], most: int) -> list[list[Item]]:
    """Split the items, in order, into the fewest parts of nearly equal size that hold at most `most` each."""
    parts = np.array_split(range(len(items)), math.ceil(len(items) / most))
    return [[items[index] for index in part] for part in parts]
