"""The course study's overview and report, from the data to the answers to its five questions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ....datasets.exploration import Exploration
from ....datasets.partitioning import skew
from ....datasets.reporting.report import SKEW_NOTE, exploration_section, partition_charts
from ....shared.reporting import figures
from ....shared.reporting.report import Chart, Section, settings
from ....shared.storage.run_folder import SUMMARY
from ....shared.study.comparisons import METHOD
from ....shared.study.report import tuning_sections
from ....shared.study.rows import by_seed, finished, format_mean
from ...reporting import diagnostics
from ...reporting.options import options_in_effect
from ...strategies.registry import strategy_class
from ..figures import curves_section, strategy_colours
from ..records import EXPLORATION, HorizontalStudyRecords
from . import baselines
from .grid import ALONE_PART, FEDERATED_PART, POOLED_PART, REFERENCE, REFERENCE_TITLE, CourseGrid
from .personalization import personalization_answer
from .rankings import degradation_answer, improvement_answer, similarity_answer
from .traffic import traffic_answer


class CourseReport:
    """Answers the five questions once, for both the overview and the report."""

    def __init__(self, study: HorizontalStudyRecords) -> None:
        self._study = study
        self._grid = CourseGrid.from_study(study)
        self._answers = [
            similarity_answer(self._grid),
            degradation_answer(self._grid),
            improvement_answer(self._grid),
            personalization_answer(self._grid),
            traffic_answer(study, self._grid),
        ]

    def overview(self) -> tuple[list[list[str]], list[str]]:
        """Return the overview's table of accuracies by alpha and strategy, and its findings."""
        grid = self._grid
        columns = {name: (name, "test_accuracy") for name in grid.strategies}
        for name in grid.personalized:
            heading = f"{name} personalized" if len(grid.personalized) > 1 else "personalized"
            columns[heading] = (name, "personalized_accuracy")
        table = [["alpha", *columns]]
        for alpha in grid.alphas:
            scores = [format_mean(grid.cells[alpha, name], measure, percent=True) for name, measure in columns.values()]
            table.append([f"{alpha:g}", *scores])

        legend = "Accuracy on the common test set, in %."
        if grid.personalized:
            legend += " There, personal layers are averaged; personalized is each client on its own test rows."
        answers = [f"{number}. {one.question} {one.text}" for number, one in enumerate(self._answers, start=1)]
        return table, list(filter(None, [legend, self._against_baselines(), *answers]))

    def sections(self) -> list[Section]:
        """Return the report's sections: the results first, and then how they came about."""
        finished_rows = [row for rows in self._grid.cells.values() for row in finished(rows)]
        text = (
            "Each point is an alpha: the mean over seeds, with their standard deviation, set slightly apart sideways. "
            "The baselines take the optimizer that did best on validation."
        )
        charts = [Chart("accuracy-against-hd", self._plot_accuracy_against_skew, (8, 4.4))] if finished_rows else []
        sections = [Section("Accuracy against skew", f"{text}\n\n{METHOD}", charts)]
        for number, answer in enumerate(self._answers, start=1):
            sections += [Section(f"{number}. {answer.question}", answer.text), *answer.evidence]
        sections.append(curves_section(self._study, FEDERATED_PART))
        sections.append(self._strategies_section())
        sections += tuning_sections(self._study)
        sections += baselines.sections(self._study)
        sections += self._data_sections()
        sections += self._partition_sections()
        if finished_rows:
            run = self._study.open(finished_rows[-1]["run"])
            varied = ("alpha", "strategy", "param", "seed")
            in_effect = options_in_effect(run.summary["spec"])
            common = {option: value for option, value in in_effect.items() if option not in varied}
            sections.append(diagnostics.model_section(run))
            sections.append(Section("Settings", "Of the federated runs.", table=settings(common)))
        return sections

    def _baseline_accuracy(self, part: str, alpha: float | None = None) -> "pd.Series[float]":
        """Return, by seed, the test accuracy of the baseline's cell that did best on validation."""
        return by_seed(baselines.best_cell(self._study, part, alpha), "test_accuracy")

    def _against_baselines(self) -> str:
        """Compare the reference strategy with a client alone, at the least and the most skew, and with pooling."""
        grid = self._grid
        clauses = []
        if REFERENCE in grid.strategies:
            for alpha in dict.fromkeys([grid.alphas[0], grid.alphas[-1]]):
                scores = {"joint": grid.scores(alpha, REFERENCE), "alone": self._baseline_accuracy(ALONE_PART, alpha)}
                paired = pd.DataFrame(scores).dropna()
                if len(paired):
                    means = paired.mean()
                    clauses.append(f"{means['joint']:.1%} against {means['alone']:.1%} at alpha {alpha:g}")
        sentences = []
        if clauses:
            sentences.append(
                f"{REFERENCE_TITLE} against a client alone, on the seeds that both ran: {', and '.join(clauses)}."
            )
        pooled = self._baseline_accuracy(POOLED_PART)
        if len(pooled):
            sentences.append(f"Pooling all rows gives {pooled.mean():.1%}.")
        return " ".join(sentences)

    def _plot_accuracy_against_skew(self, ax: Axes) -> Axes:
        """Draw each strategy's test accuracy against the measured Hellinger distance of each alpha."""
        grid = self._grid
        colours = strategy_colours(self._study)
        distances = {
            alpha: pd.concat([grid.scores(alpha, name, "hd") for name in grid.strategies]).mean()
            for alpha in grid.alphas
        }
        alphas = [alpha for alpha in grid.alphas if pd.notna(distances[alpha])]

        def draw_line(label: str, scores: "list[pd.Series[float]]", shift: float = 0, **style: Any) -> None:
            means = [seeds.mean() for seeds in scores]
            spreads = [seeds.std() if seeds.count() > 1 else 0 for seeds in scores]
            if pd.notna(means).any():
                x = [distances[alpha] + shift for alpha in alphas]
                ax.errorbar(x, means, spreads, markersize=5, capsize=2, label=figures.literal(label), **style)

        for index, name in enumerate(grid.strategies):
            style = {
                "color": colours.get(self._strategy_behind(name) or ""),
                "marker": figures.MARKERS[index % len(figures.MARKERS)],
            }
            shift = 0.05 * ((index + 0.5) / len(grid.strategies) - 0.5)  # Or similar strategies would hide each other.
            label = f"{name}, averaged" if name in grid.personalized else name
            draw_line(label, [grid.scores(alpha, name) for alpha in alphas], shift, **style)
            personalized = [grid.scores(alpha, name, "personalized_accuracy") for alpha in alphas]
            draw_line(f"{name}, personalized", personalized, shift, linestyle="--", **style)

        pooled = self._baseline_accuracy(POOLED_PART)
        if len(pooled):
            ax.axhline(pooled.mean(), color=colours[POOLED_PART], linestyle=":", label=POOLED_PART)
        alone = [self._baseline_accuracy(ALONE_PART, alpha) for alpha in alphas]
        draw_line(f"{ALONE_PART}, mean client", alone, color=colours[ALONE_PART], linestyle=":", marker=".")

        top = ax.secondary_xaxis("top")
        top.set_ticks(
            [distances[alpha] for alpha in alphas], [f"alpha {alpha:g}" for alpha in alphas], fontsize="small"
        )
        figures.legend_beside(ax)
        return figures.tidy(ax, "Hellinger distance between clients", "test accuracy")

    def _strategy_behind(self, label: str) -> str | None:
        """Return the strategy that the runs under a label of the strategy axis recorded."""
        return self._study.strategy_of([row for alpha in self._grid.alphas for row in self._grid.cells[alpha, label]])

    def _strategies_section(self) -> Section:
        """Return the table of each strategy's paper, its main settings, and the values that its runs used."""
        table = []
        for name in self._grid.strategies:
            used = {}  # A set that keeps its order.
            for alpha in self._grid.alphas:
                for row in finished(self._grid.cells[alpha, name]):
                    spec = self._study.run_summary(row)["spec"]
                    values = spec["param"] or {option: spec[option] for option in ("local_epochs", "fraction")}
                    used[", ".join(f"{key}={value}" for key, value in values.items())] = True
            strategy = strategy_class(self._strategy_behind(name) or name)
            table.append((name, strategy.paper, strategy.key_settings, "; ".join(used)))
        columns = ["strategy", "paper", "what matters most", "values used"]
        return Section("Strategies", "", table=pd.DataFrame(table, columns=columns))

    def _data_sections(self) -> list[Section]:
        """Return the exploration of the data, if the study has stored it yet."""
        folder = self._study.folder / EXPLORATION
        if not (folder / SUMMARY).exists():
            return []
        exploration = Exploration(folder)
        overview = exploration.overview()
        text = " ".join([f"{overview.title}.", *overview.findings])
        table = pd.DataFrame(overview.cells[1:], columns=overview.cells[0])
        return [replace(exploration_section(exploration), title="Data", text=text, table=table)]

    def _partition_sections(self) -> list[Section]:
        """Return a table of each alpha's skew, then the figures of each alpha's partition under its first seed."""
        grid = self._grid
        table = []
        subsections = []
        for alpha in grid.alphas:
            # All strategies have the same partition under one seed, so any one's row will do.
            row_by_seed = {row["seed"]: row for name in grid.strategies for row in finished(grid.cells[alpha, name])}
            if not row_by_seed:
                continue
            rows = list(row_by_seed.values())
            table.append({"alpha": f"{alpha:g}"} | {name.upper(): format_mean(rows, name) for name in skew.MEASURES})
            seed = min(row_by_seed)
            run = self._study.open(row_by_seed[seed]["run"])
            counts = np.array(run.manifest["counts"])
            charts = partition_charts(counts, run.data["classes"], f"alpha-{alpha:g}-")
            subsections.append(Section(f"alpha {alpha:g}: seed {seed}", skew.sizes_sentence(counts), charts, level=2))
        if not table:
            return []
        return [Section("Partitions", SKEW_NOTE, table=pd.DataFrame(table)), *subsections]
