"""When two spellings mean the same, and which words mean that a value is missing."""

import re
import unicodedata
from collections.abc import Collection, Iterable

# These mean a missing value in any column.
MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "?"})
MISSING |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # A workbook reads these as empty cells.
# These mean a missing value among numbers, dates or booleans. Among words they can be answers.
GAPS = MISSING | {"none", "missing", "unknown", ".", "-", "--", "–", "—"}


def tidy(text: str) -> str:
    """Trim text, and give it single spaces and one Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def without_zero_decimals(word: str) -> str:
    """Turn "1.0" into "1". pandas writes codes that way in a column that has a missing value."""
    return re.sub(r"^(-?(?:0|[1-9][0-9]*))[.,]00?$", r"\1", word) if word.endswith("0") else word


def folded(value: str) -> str:
    """Return the key by which a category or a class is matched, whatever its letter case and spacing."""
    return without_zero_decimals(tidy(unicodedata.normalize("NFKC", value)).casefold())


def column_key(name: object) -> str:
    """Return the key by which a column is matched, so that "Patient ID" is the same as patient_id."""
    return tidy(str(name).replace("_", " ")).casefold()


def split_names(entries: Iterable[str], columns: Iterable[object]) -> list[str]:
    """Split entries of the form COL,COL. A name can have a comma in it, so the longest one among `columns` wins."""
    known = {column_key(column) for column in columns}
    most_parts = 1 + max((key.count(",") for key in known), default=0)
    names = []
    for entry in entries:
        parts = entry.split(",")
        while parts:
            length = most_parts
            while length > 1 and column_key(",".join(parts[:length])) not in known:
                length -= 1
            names.append(",".join(parts[:length]))
            del parts[:length]
    return names


def as_text(value: object) -> str:
    """Write a cell's value as its author typed it. Spreadsheets and pandas hold the whole number 7 as 7.0."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return str(int(value))
    return str(value)


def with_stray_full_stop(words: Collection[str]) -> list[str]:
    """Return the words that differ from another only by a final full stop, as "Oslo." does from "Oslo"."""
    return [word for word in words if word.endswith(".") and not word.endswith("..") and word[:-1] in words]


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort names with numbers by value, and with "site 2" before "site 10"."""

    def key(name: str) -> tuple[float, list[str | int], str]:
        value = float(name) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name) else float("inf")
        parts = re.split(r"([0-9]{1,18})", folded(name))  # The digits land at the odd indices.
        return value, [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted(names, key=key)
