"""The table of the sites' populations, which a clinical paper calls Table 1."""

import math
from collections.abc import Iterator

import pandas as pd

from ...shared.reporting.report import Section
from ...shared.storage.run_folder import Json

_MOST_CATEGORIES = 8


def population_sections(data: Json) -> list[Section]:
    """Return the section on who the patients are, given a run's `data` record, if that has `populations`."""
    populations = data.get("populations")
    if not populations:
        return []
    text = (
        "The outcome comes first, and then the columns that the model uses. A number is given as its mean (standard "
        "deviation), and a category as its rows (their share of the rows that have a value). A model is least "
        "reliable for patients who are unlike these."
    )
    return [Section("The patients", text, table=population_table(populations))]


def population_table(populations: list[Json]) -> pd.DataFrame:
    """Return a table of text with one column per population."""
    lines = [["rows", *(f"{population['rows']:,}" for population in populations)]]
    for column in populations[0]["columns"]:
        figures = [population["columns"].get(column) for population in populations]
        lines += _lines(column, figures)
        missing = [own and whole["rows"] - own["known"] for own, whole in zip(figures, populations, strict=True)]
        if any(missing):
            cells = [_count(count, whole["rows"]) for count, whole in zip(missing, populations, strict=True)]
            lines.append([f"{column}: missing", *cells])
    return pd.DataFrame(lines, columns=["", *(population["name"] for population in populations)])


def _lines(column: str, figures: list[Json | None]) -> Iterator[list[str]]:
    """Yield a column's lines, given its figures in each population."""
    filled = [own if own and own["known"] else {} for own in figures]
    if not any(filled):
        return
    if any("counts" in own for own in filled):
        totals = pd.DataFrame([own["counts"] for own in filled if own]).sum()
        shown = totals.nlargest(_MOST_CATEGORIES).index
        for word in totals.index.intersection(shown, sort=False):
            yield [f"{column}: {word}", *(_count(own["counts"][word], own["known"]) if own else "" for own in filled)]
    elif all(_is_zero_or_one(own) for own in filled if own):
        counts = (_count(round(own["mean"] * own["known"]), own["known"]) if own else "" for own in filled)
        yield [f"{column}: 1 or yes", *counts]
    else:
        size = max(math.sqrt(own["variance"]) or abs(own["mean"]) for own in filled if own)
        decimals = min(max(1 - math.floor(math.log10(size or 1)), 0), 6)
        yield [column, *(_mean_and_deviation(own, decimals) if own else "" for own in filled)]


def _is_zero_or_one(figures: Json) -> bool:
    mean = figures["mean"]
    return math.isclose(figures["variance"], mean * (1 - mean), abs_tol=1e-12)


def _mean_and_deviation(figures: Json, decimals: int) -> str:
    deviation = math.sqrt(figures["variance"] * figures["known"] / max(figures["known"] - 1, 1))
    return f"{figures['mean']:z,.{decimals}f} ({deviation:,.{decimals}f})"


def _count(count: int | None, rows: int) -> str:
    if count is None or not rows:
        return ""
    share = count / rows
    return f"{count:,} ({share:.1%})" if 0 < min(share, 1 - share) < 0.1 else f"{count:,} ({share:.0%})"
