"""The report of any study: its cells' scores, its tuning, and what became of each run."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from ..reporting import figures
from ..reporting.report import Chart, Section, write_report
from ..storage.run_folder import RunFolder
from .cells import cell_name

if TYPE_CHECKING:
    from .result import Study

_MOST_DRAWN = 150


def cell_scores(study: "Study", measure: str, ax: Axes) -> Axes:
    groups = {cell_name(part, labels): rows for part, labels, rows in study.groups()[:_MOST_DRAWN]}
    scores = {name: [r["measures"][measure] for r in rows if measure in r["measures"]] for name, rows in groups.items()}
    colours = {name: study.colour(rows) or figures.PALETTE[0] for name, rows in groups.items()}
    return figures.dots(scores, colours, ax, xlabel=measure.replace("_", " "))


def scores_section(study: "Study") -> Section:
    count = len(study.groups())
    measure = study.headline[0]
    chart = Chart("scores", partial(cell_scores, study, measure), (8, 1 + 0.36 * min(count, _MOST_DRAWN)))
    cut = f" The first {_MOST_DRAWN} cells are drawn." * (count > _MOST_DRAWN)
    return Section("Scores", f"A dot is a seed, and a diamond their mean.{cut}", [chart])


def tuning_section(study: "Study") -> Section:
    table = study.tuning
    text = "Each value was tried under the seeds of its [[tune]] table, and the best by validation accuracy was chosen."
    for _, grid in table.groupby((table["place"] == 0).cumsum()):
        if (
            len(grid) > 2
            and grid["validation_accuracy"].nunique() > 1
            and (edge := grid.iloc[[0, -1]].query("chosen"))["values"].any()
        ):
            text += f" {edge['values'].iloc[0]} is at the edge of its grid, so a better value may lie beyond."
    shown = table.drop(columns="place").assign(chosen=["chosen" * chosen for chosen in table["chosen"]])
    return Section("Tuning", text, table=shown)


def write(study: "Study", folder: RunFolder) -> None:
    runs = study.runs
    sections = study.sections()
    names = [cell_name(row["part"], row["labels"]) for row in study.summary["cells"]]
    listing = pd.concat(
        [pd.Series(names, name="cell"), runs[["seed", "status", "tuned", study.headline[0], "run"]]], axis=1
    )
    lost = listing.assign(message=runs["message"]).query("status in ('diverged', 'failed')")
    if len(lost):
        text = "These are in no mean and no comparison, so what is left of their cells may look better than it is."
        sections.insert(0, Section("Runs with no result", text, table=lost[["cell", "seed", "status", "message"]]))
    text = "Each has a folder under runs/, for which flkit report writes a report of its own."
    sections.append(Section("Runs", text, table=listing.loc[:, listing.ne("").any()]))
    tables = {"runs": runs, "cells": study.table} | ({"tuning": study.tuning} if len(study.tuning) else {})
    write_report(folder, study.overview(), sections, tables)
