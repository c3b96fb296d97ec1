"""Reading a cell's rows of a study's summary, of which there is one a seed."""

from collections import Counter

import pandas as pd

from ..storage.run_folder import Json


def finished(rows: list[Json]) -> list[Json]:
    return [row for row in rows if row["status"] == "finished"]


def by_seed(rows: list[Json], measure: str) -> "pd.Series[float]":
    """With NaN where there is no result."""
    return pd.Series({row["seed"]: row["measures"].get(measure) for row in rows}, dtype=float)


def spread_text(rows: list[Json], measure: str, *, percent: bool = False) -> str:
    """Mean ± standard deviation over the seeds that have the measure, and what became of the others."""
    values = pd.Series([row["measures"][measure] for row in rows if measure in row["measures"]])
    lost = Counter(row["status"] for row in rows if row["status"] != "finished")
    if values.empty:
        return ", ".join(lost)
    values, digits = (100 * values, ".1f") if percent else (values, ",.0f" if values.dtype.kind == "i" else ".3f")
    text = f"{values.mean():{digits}}" + (f"±{values.std():{digits}}" if len(values) > 1 else "")
    return text + "".join(f" ({count} {status})" for status, count in lost.items())
