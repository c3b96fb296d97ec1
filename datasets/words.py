"""When two spellings mean the same, and which words mean that a value is missing."""

import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "?"})
# Among words these can be answers. Among numbers, dates or booleans they are gaps.
GAPS = MISSING | {"none", "missing", "unknown", ".", "-", "--", "–", "—"}


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(value: str) -> str:
    """What a category or a class is known by."""
    return tidy(unicodedata.normalize("NFKC", value)).casefold()


def column_key(name: object) -> str:
    """What a column is known by: "Patient ID" is patient_id."""
    return tidy(str(name).replace("_", " ")).casefold()


def as_text(value: object) -> str:
    """Spreadsheets and pandas hold the whole number 7 as 7.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 1e18 else str(value)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Numbers by value, and "site 2" before "site 10"."""

    def key(name: str) -> tuple[float, list[str | int], str]:
        value = float(name) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name) else float("inf")
        parts = re.split(r"([0-9]{1,18})", folded(name))
        return value, [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    return sorted(names, key=key)
