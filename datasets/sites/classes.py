"""Finding the classes of several sites together, where each may have coded the label in its own way."""

from collections.abc import Mapping, Sequence
from itertools import permutations

from ...shared.errors import InputError
from ..tables.words import column_key, in_natural_order

ClassesBySite = Mapping[str, Sequence[str]]


def common_classes(named: ClassesBySite, held: ClassesBySite, given: Sequence[str], cure: str) -> list[str]:
    """Return the classes of all sites, or refuse sites that seem to code them differently.

    A site may lack classes. But a word that only one site has may be a misspelling, so either one site or the user must
    list them all. Classes that are numbers need no such list.

    Args:
        named: The classes that each site names.
        held: The classes of which each site has rows.
        given: The classes that the user listed, if any.
        cure: What an error tells the user to do if the sites' classes really differ.
    """
    keys = {site: {column_key(label) for label in labels} for site, labels in named.items()}

    def completeness(site: str) -> tuple[int, int]:
        return len(keys[site]), sum(other <= keys[site] for other in keys.values())

    fullest = max(keys, key=completeness)
    all_keys = set[str]().union(*keys.values())
    classes = list(given or named[fullest])
    if not given and all(key.isdecimal() for key in all_keys):
        classes = in_natural_order(all_keys)
        if len(classes) > len(keys[fullest]):
            _require_same_first_number({site: sorted(map(int, own)) for site, own in keys.items()}, cure)

    known = {column_key(label) for label in classes}
    source = "--classes" if given else f"site {fullest}"
    for site, labels in held.items():
        for label in labels:
            if column_key(label) not in known:
                raise InputError(
                    f'Site {site} has the class "{label}", and {source} does not. Spell the classes alike at all '
                    f"sites, or {cure}."
                )
    return classes


def _require_same_first_number(numbers: dict[str, list[int]], cure: str) -> None:
    """Refuse a site whose classes are 1 to n beside one whose classes are 0 to n - 1."""
    for (first, low), (second, high) in permutations(numbers.items(), 2):
        counts_from_zero = len(low) > 1 and low == list(range(len(low)))
        if counts_from_zero and high == [number + 1 for number in low]:
            raise InputError(
                f"Site {second} numbers its classes from 1, and site {first} from 0. Number them alike, or {cure}."
            )
