"""How a table wrote its numbers and dates, so that other sites' rows and new rows are read to match.

A table's conventions are a record with two keys. `styles` lists its decimal marks and date orders under each separator,
and `units` has each numeric column's unit, or "" if it has none.
"""

from collections.abc import Mapping

from ....shared.errors import InputError
from ....shared.storage.run_folder import Json


def pooled(tables: Mapping[str, Json]) -> Json:
    """Merge the conventions of several tables, given by name. Units must agree, though any but % may go unsaid."""
    styles: dict[str, list[str]] = {}
    units: dict[str, tuple[str, str]] = {}  # Each column's unit, and the table in which it was found.
    for name, conventions in tables.items():
        for separator, own_styles in conventions.get("styles", {}).items():
            styles[separator] = sorted({*styles.get(separator, ()), *own_styles})
        for column, unit in conventions.get("units", {}).items():
            usual, first_table = units.setdefault(column, (unit, name))
            if unit != usual and ((unit and usual) or "%" in (unit, usual)):
                raise InputError(
                    f'Column "{column}" is written with {usual or "no unit"} in {first_table}, and with '
                    f"{unit or 'no unit'} in {name}, so the scales may differ. Write it one way."
                )
            if unit and not usual:
                units[column] = (unit, name)
    return {"styles": styles, "units": {column: units[column][0] for column in sorted(units)}}
