"""A study as users get it: its tables, with an overview, a plot and a report."""

from typing import TYPE_CHECKING

from ..errors import InputError, suggest
from ..reporting.overview import Overview
from ..storage.run_folder import Json
from .overview import score_table, study_overview
from .records import StudyRecords

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..reporting.report import Section


# matplotlib is imported where it is used, since it would slow down a command that writes no report.
class StudyResult(StudyRecords):
    """A study with the default presentation. A package overrides `overview`, `sections` and `colour` to add its own."""

    def plot(self, measure: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Plot a measure for every cell, with a dot for each seed and a diamond for their mean.

        Args:
            measure: A numeric column of `runs`. The default is the study's main measure.
            ax: The matplotlib axes to draw on. The default is a new figure.

        Returns:
            The axes.

        Example:
            >>> study.plot("test_accuracy").figure.savefig("accuracy.png")
        """
        from ..reporting.figures import new_axes
        from .report import plot_scores

        known = list(self.runs.select_dtypes("number").columns)
        if measure is not None and measure not in known:
            raise InputError(f'There is no measure "{measure}". {suggest(str(measure), known)}')
        return plot_scores(self, measure or self.headline[0], self.colour, ax or new_axes())

    def colour(self, rows: list[Json]) -> str | None:
        """Return the colour of the cell with these rows, or None for the default."""
        return None

    def overview(self) -> Overview:
        return study_overview(self, score_table(self), [])

    def sections(self) -> "list[Section]":
        """Return the middle of the report, between its overview and the list of runs."""
        from .report import scores_section, tuning_sections

        return [scores_section(self, self.colour), *tuning_sections(self)]

    def write_report(self) -> None:
        from .report import write_study_report

        with self._files.locked(".report.lock", seconds=600):
            write_study_report(self, self.overview(), self.sections(), self._files)

    def rebuild_report(self) -> None:
        """Write the report again. That only reads runs that have ended, so it works while the study is running."""
        self.write_report()
