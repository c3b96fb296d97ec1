"""The sections and charts that reports show of a data set and of a partition."""

from collections.abc import Sequence
from functools import partial

from ...shared.arrays import Array
from ...shared.reporting.report import Chart, Section
from ..partitioning.skew import PSI_EPSILON
from ..stored_exploration import StoredExploration
from . import figures

SKEW_NOTE = (
    "HD is the root mean square Hellinger distance of all pairs of clients, and JSD their Jensen–Shannon distance. "
    "EMD and PSI compare each client with the pooled labels, and are weighted by rows. All are 0 for like clients, and "
    f"all but PSI end at 1. PSI depends heavily on its ε, here {PSI_EPSILON:g}."
)
# The widths of a chart, in inches.
_HALF_PAGE = 5.2
_FULL_PAGE = 10.5


def exploration_section(exploration: StoredExploration) -> Section:
    """Make the section with the class histogram, and with sample images if the data has any."""
    text = "The rows of each class in each split."
    charts = [Chart("class-histogram", partial(figures.class_histogram, exploration.table), (_HALF_PAGE, 4.4))]
    if samples := exploration.samples:
        classes = exploration.summary["classes"]
        which = f"the first {figures.MOST_SHOWN} classes" if len(classes) > figures.MOST_SHOWN else "each class"
        text += f" The samples are random training images of {which}."
        width = _HALF_PAGE if len(classes) <= figures.CLASSES_PER_BLOCK else _FULL_PAGE
        height = 0.3 + min(len(classes), figures.CLASSES_PER_BLOCK) * 0.41
        draw = partial(figures.sample_grid, samples["x"], samples["y"], classes)
        charts.append(Chart("samples", draw, (width, height)))
    return Section("Classes", text, charts)


def partition_charts(counts: Array, classes: Sequence[str], prefix: str = "") -> list[Chart]:
    """Make the three charts of a table of counts. `prefix` goes before their file names."""
    width = _HALF_PAGE if len(counts) <= 30 else _FULL_PAGE
    bubbles_height = 3.6 if len(classes) <= 20 else 7
    return [
        Chart(f"{prefix}bubbles", partial(figures.bubbles, counts, classes), (width, bubbles_height)),
        Chart(f"{prefix}stacked-bars", partial(figures.stacked_bars, counts, classes), (width, 3.6)),
        Chart(f"{prefix}quantity", partial(figures.quantities, counts), (width, 2.4)),
    ]
