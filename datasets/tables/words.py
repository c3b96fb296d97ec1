"""When two spellings mean the same, and which words mean that a value is missing."""

import re
import unicodedata
from collections.abc import Collection, Iterable

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "?"})
MISSING |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # A workbook reads these as empty cells.
# Among words these can be answers. Among numbers, dates or booleans they are gaps.
GAPS = MISSING | {"none", "missing", "unknown", ".", "-", "--", "–", "—"}


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def as_code(word: str) -> str:
    """pandas writes the code 1 as 1.0 in a column that has a gap."""
    return re.sub(r"^(-?(?:0|[1-9][0-9]*))[.,]00?$", r"\1", word) if word.endswith("0") else word


def folded(value: str) -> str:
    """What a category or a class is known by."""
    return as_code(tidy(unicodedata.normalize("NFKC", value)).casefold())


def column_key(name: object) -> str:
    """What a column is known by: "Patient ID" is patient_id."""
    return tidy(str(name).replace("_", " ")).casefold()


def split_names(entries: Iterable[str], columns: Iterable[object]) -> list[str]:
    """The names in each COL,COL. A comma can be part of a name, so the longest that is one of `columns` wins."""
    known = set(map(column_key, columns))
    names = []
    most = 1 + max((key.count(",") for key in known), default=0)
    for entry in entries:
        parts = entry.split(",")
        while parts:
            size = next((size for size in range(most, 1, -1) if column_key(",".join(parts[:size])) in known), 1)
            names.append(",".join(parts[:size]))
            del parts[:size]
    return names


def as_text(value: object) -> str:
    """Spreadsheets and pandas hold the whole number 7 as 7.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 1e18 else str(value)


def with_stray_stops(words: Collection[str]) -> list[str]:
    """Those that are another of the words but for a final full stop, as "Oslo." is beside "Oslo"."""
    return [word for word in words if word.endswith(".") and not word.endswith("..") and word[:-1] in words]


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Numbers by value, and "site 2" before "site 10"."""

    def key(name: str) -> tuple[float, list[str | int], str]:
        value = float(name) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name) else float("inf")
        parts = re.split(r"([0-9]{1,18})", folded(name))
        return value, [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    return sorted(names, key=key)
