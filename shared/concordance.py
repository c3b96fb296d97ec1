"""Counting the pairs of Harrell's C-index, in O(n log² n) time.

A row with an event is comparable with each row that was followed for longer, or was censored at the same time. The
pair is concordant if the first has the higher risk, and a tie in risk counts as half.
"""

import numpy as np

from .arrays import Array


def concordance(times: Array, events: Array, risks: Array) -> tuple[float, int]:
    """Return the numbers of concordant and of comparable pairs, whose ratio is the C-index."""
    has_event = events > 0
    place = _places(times, has_event)
    concordant, comparable = _count_lower(place, risks, place[has_event], risks[has_event])
    return float(concordant.sum()), int(comparable.sum())


def survival_pairs(times: Array, events: Array, risks: Array) -> tuple[Array, Array]:
    """Count the concordant and the comparable pairs that each row is in."""
    has_event = events > 0
    place = _places(times, has_event)
    concordant, comparable = _count_lower(-place[has_event], -risks[has_event], -place, -risks)
    own_concordant, own_comparable = _count_lower(place, risks, place[has_event], risks[has_event])
    concordant[has_event] += own_concordant
    comparable[has_event] += own_comparable
    return concordant, comparable


def _places(times: Array, has_event: Array) -> Array:
    """Order the rows so that one with an event is comparable with exactly those that have a lower place."""
    return np.asarray(2 * np.unique(-times, return_inverse=True)[1] + has_event)


def _count_lower(places: Array, risks: Array, at_places: Array, at_risks: Array) -> tuple[Array, Array]:
    """For each of the `at_` points, count the rows that are lower in both place and risk, and those lower in place."""
    order = np.argsort(places, kind="stable")
    prefixes = np.searchsorted(places[order], at_places)
    distinct, all_ranks = np.unique(np.concatenate([risks[order], at_risks]), return_inverse=True)
    ranks, at_ranks = np.split(all_ranks, [len(risks)])

    # A prefix is one block of rows for each bit of its length, and a sorted block is searched by bisection.
    lower = np.zeros(len(at_places))
    for bit in range(len(ranks).bit_length()):
        sorted_blocks = np.sort((np.arange(len(ranks)) >> bit) * len(distinct) + ranks)
        has_block = (prefixes >> bit) % 2 == 1
        blocks = (prefixes[has_block] >> bit) - 1
        lower[has_block] += count_below(sorted_blocks, blocks * len(distinct) + at_ranks[has_block]) - (blocks << bit)
    return lower, prefixes


def count_below(ascending: Array, values: Array) -> Array:
    """Count the entries below each value. One that equals it counts as half."""
    return np.asarray((ascending.searchsorted(values, "left") + ascending.searchsorted(values, "right")) / 2)
