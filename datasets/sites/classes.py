"""The classes of several sites together, where each may have coded the label in its own way."""

from collections.abc import Mapping, Sequence
from itertools import permutations

from ...shared.errors import InputError
from ..tables.words import column_key, in_natural_order

Sites = Mapping[str, Sequence[str]]


def common_classes(named: Sites, held: Sites, given: Sequence[str], cure: str) -> list[str]:
    """A site may lack classes. One that only it has may be another's spelt differently, so someone must list all.

    Each site has `named` classes, and rows of those that it has `held`. `cure` is what to do if they do differ.
    """
    keys = {name: {column_key(label): label for label in own} for name, own in named.items()}
    fullest = max(
        keys, key=lambda name: (len(keys[name]), sum(own.keys() <= keys[name].keys() for own in keys.values()))
    )
    classes, source = (given, "--classes") if given else (named[fullest], f"site {fullest}")
    if not given and all(label.isdecimal() for own in keys.values() for label in own):
        classes = in_natural_order({label for own in keys.values() for label in own})
        if len(classes) > len(keys[fullest]):
            _require_one_origin({name: sorted(map(int, own)) for name, own in keys.items()}, cure)
    known = set(map(column_key, classes))
    for name, own in held.items():
        for label in (label for label in own if column_key(label) not in known):
            raise InputError(
                f'Site {name} has the class "{label}", and {source} does not. Spell the classes alike at all sites, '
                f"or {cure}."
            )
    return list(classes)


def _require_one_origin(numbers: dict[str, list[int]], cure: str) -> None:
    for (first, low), (second, high) in permutations(numbers.items(), 2):
        if len(low) > 1 and low == list(range(len(low))) and high == [number + 1 for number in low]:
            raise InputError(
                f"Site {second} numbers its classes from 1, and site {first} from 0. Number them alike, or {cure}."
            )
