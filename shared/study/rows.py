"""Helpers for the rows of a study's `summary["cells"]` that differ only in their seed."""

from collections import Counter

import pandas as pd

from ..storage.run_folder import Json


def finished(rows: list[Json]) -> list[Json]:
    """Return the rows whose runs have finished."""
    return [row for row in rows if row["status"] == "finished"]


def by_seed(rows: list[Json], measure: str) -> "pd.Series[float]":
    """Return a measure as a series indexed by seed, with NaN where a run lacks it."""
    return pd.Series({row["seed"]: row["measures"].get(measure) for row in rows}, dtype=float)


def format_mean(rows: list[Json], measure: str, *, percent: bool = False) -> str:
    """Format a measure's mean ± standard deviation over the seeds, and count the seeds that have no result."""
    values = pd.Series([row["measures"][measure] for row in rows if measure in row["measures"]])
    without_result = Counter(row["status"] for row in rows if row["status"] != "finished")
    if values.empty:
        return ", ".join(without_result)
    if percent:
        values = 100 * values
        style = ".1f"
    else:
        style = ",.0f" if values.dtype.kind == "i" else ".3f"
    text = f"{values.mean():{style}}"
    if len(values) > 1:
        text += f"±{values.std():{style}}"
    return text + "".join(f" ({count} {status})" for status, count in without_result.items())
