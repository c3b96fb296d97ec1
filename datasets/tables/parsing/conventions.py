"""How a table wrote its numbers and dates, so that other sites' rows and new rows are read to match.

`styles` has the decimal marks and orders of dates under each separator, and `units` each numeric column's unit or "".
"""

from collections.abc import Mapping

from ....shared.errors import InputError
from ....shared.storage.run_folder import Json


def pooled(tables: Mapping[str, Json]) -> Json:
    """The conventions of several tables, by their names. Units must agree, though any but % may go unsaid."""
    styles = dict[str, list[str]]()
    units = dict[str, tuple[str, str]]()
    for name, own in tables.items():
        for separator, shown in own.get("styles", {}).items():
            styles[separator] = sorted({*styles.get(separator, ()), *shown})
        for column, unit in own.get("units", {}).items():
            usual, first = units.setdefault(column, (unit, name))
            if unit != usual and ((unit and usual) or "%" in (unit, usual)):
                raise InputError(
                    f'Column "{column}" is written with {usual or "no unit"} in {first}, and with {unit or "no unit"} '
                    f"in {name}, so the scales may differ. Write it one way."
                )
            if unit and not usual:
                units[column] = unit, name
    return {"styles": styles, "units": {column: units[column][0] for column in sorted(units)}}
