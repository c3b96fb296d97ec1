"""What a report says of a data set and of a partition."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ...shared.arrays import Array
from ...shared.reporting.report import Chart, Section
from ..partitioning.skew import PSI_EPSILON
from . import figures

if TYPE_CHECKING:
    from ..exploration import Exploration

SKEW_NOTE = (
    "HD is the root mean square Hellinger distance of all pairs of clients, and JSD their Jensen–Shannon distance. "
    "EMD and PSI compare each client with the pooled labels, and are weighted by rows. All are 0 for like clients, and "
    f"all but PSI end at 1. PSI depends heavily on its ε, here {PSI_EPSILON:g}."
)


def exploration_charts(exploration: "Exploration") -> list[Chart]:
    classes = exploration.summary["classes"]
    charts = [Chart("class-histogram", exploration.plot, (5.2, 4.4))]
    if samples := exploration.samples:
        height = 0.3 + min(len(classes), figures.ROWS_A_BLOCK) * 0.41
        draw = partial(figures.sample_grid, samples["x"], samples["y"], classes)
        charts.append(Chart("samples", draw, (5.2 if len(classes) <= figures.ROWS_A_BLOCK else 10.5, height)))
    return charts


def exploration_section(exploration: "Exploration") -> Section:
    text = "The rows of each class in each split."
    if exploration.samples:
        many = len(exploration.summary["classes"]) > figures.MOST_SHOWN
        which = f"the first {figures.MOST_SHOWN} classes" if many else "each class"
        text += f" The samples are random training images of {which}."
    return Section("Classes", text, exploration_charts(exploration))


def partition_charts(counts: Array, classes: Sequence[str], prefix: str = "") -> list[Chart]:
    width = 5.2 if len(counts) <= 30 else 10.5
    return [
        Chart(f"{prefix}bubbles", partial(figures.bubbles, counts, classes), (width, 3.6 if len(classes) <= 20 else 7)),
        Chart(f"{prefix}stacked-bars", partial(figures.stacked_bars, counts, classes), (width, 3.6)),
        Chart(f"{prefix}quantity", partial(figures.quantities, counts), (width, 2.4)),
    ]
