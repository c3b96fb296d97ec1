"""The sections that every study's report has: the cells' scores, the tuning, and the status of each run."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes

from ..reporting import figures
from ..reporting.overview import Overview
from ..reporting.report import Chart, Section, write_report
from ..storage.run_folder import Json, RunFolder
from .cells import cell_name
from .records import StudyRecords

# Returns the colour of a cell from its rows, or None for the default.
CellColour = Callable[[list[Json]], str | None]
_MAX_CELLS_DRAWN = 150


def plot_scores(study: StudyRecords, measure: str, colour_of: CellColour, ax: Axes) -> Axes:
    """Draw a measure for each cell: a dot per seed, and their mean."""
    scores = {}
    colours = {}
    for part, labels, rows in study.groups()[:_MAX_CELLS_DRAWN]:
        name = cell_name(part, labels)
        scores[name] = [row["measures"][measure] for row in rows if measure in row["measures"]]
        colours[name] = colour_of(rows) or figures.PALETTE[0]
    return figures.dots(scores, colours, ax, xlabel=measure.replace("_", " "))


def scores_section(study: StudyRecords, colour_of: CellColour) -> Section:
    """Return the section that plots the main measure."""
    count = len(study.groups())
    height = 1 + 0.36 * min(count, _MAX_CELLS_DRAWN)
    chart = Chart("scores", partial(plot_scores, study, study.headline[0], colour_of), (8, height))
    text = "A dot is a seed, and a diamond their mean."
    if count > _MAX_CELLS_DRAWN:
        text += f" The first {_MAX_CELLS_DRAWN} cells are drawn."
    return Section("Scores", text, [chart])


def tuning_sections(study: StudyRecords) -> list[Section]:
    """Return the section that lists the values tried, or nothing if the study tuned none."""
    table = study.tuning
    if table.empty:
        return []
    metrics = " or ".join(study.tuning_metrics)
    text = (
        f"Each value was tried under the seeds of its [[tune]] table, and the best by validation {metrics} was chosen."
    )
    grid_numbers = (table["place"] == 0).cumsum()
    for _, grid in table.groupby(grid_numbers):
        chosen_edge = grid.iloc[[0, -1]].query("chosen")
        scores_differ = grid.filter(like="validation_").nunique().max() > 1
        if len(grid) > 2 and scores_differ and len(chosen_edge):
            text += f" {chosen_edge['values'].iloc[0]} is at the edge of its grid, so a better value may lie beyond."
    marks = ["chosen" if chosen else "" for chosen in table["chosen"]]
    return [Section("Tuning", text, table=table.drop(columns="place").assign(chosen=marks))]


def write_study_report(study: StudyRecords, overview: Overview, sections: list[Section], folder: RunFolder) -> None:
    """Write the report: the overview, any runs without a result, an analysis's sections, and the list of all runs."""
    runs = study.runs
    listing = runs[["seed", "status", "tuned", study.headline[0], "run"]].copy()
    listing.insert(0, "cell", [cell_name(row["part"], row["labels"]) for row in study.summary["cells"]])

    sections = list(sections)
    without_result = listing.assign(message=runs["message"]).query("status in ('diverged', 'failed')")
    if len(without_result):
        text = "These are in no mean and no comparison, so what is left of their cells may look better than it is."
        table = without_result[["cell", "seed", "status", "message"]]
        sections.insert(0, Section("Runs with no result", text, table=table))
    text = "Each has a folder under runs/, for which flkit report writes a report of its own."
    filled_columns = listing.ne("").any()
    sections.append(Section("Runs", text, table=listing.loc[:, filled_columns]))

    tables = {"runs": runs, "cells": study.table}
    if len(study.tuning):
        tables["tuning"] = study.tuning
    write_report(folder, overview, sections, tables)
