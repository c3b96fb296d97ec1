"""The report of the course study, from the data to the five questions."""

from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...datasets.exploration import Exploration
from ...datasets.partitioning import skew
from ...datasets.reporting.report import SKEW_NOTE, exploration_section, partition_charts
from ...shared.reporting import figures
from ...shared.reporting.overview import Overview
from ...shared.reporting.report import Chart, Section, settings
from ...shared.storage.run_folder import SUMMARY, Json
from ...shared.study.comparisons import METHOD
from ...shared.study.report import tuning_section
from ...shared.study.rows import by_seed, finished, spread_text
from ..reporting import diagnostics
from ..strategies.registry import STRATEGIES
from . import EXPLORATION, baselines
from .answer import Answer
from .figures import colour_of, curves_section
from .grid import PART, REFERENCE, Grid
from .personalization import personalizing
from .rankings import alike, degrading, improving
from .traffic import traffic

if TYPE_CHECKING:
    from .result import Study


def answers(study: "Study", grid: Grid) -> list[Answer]:
    return [alike(grid), degrading(grid), improving(grid), personalizing(grid), traffic(study, grid)]


def overview(study: "Study", grid: Grid, answered: list[Answer]) -> Overview:
    findings = ["Accuracy on the common test set, in %."]
    if grid.personalized:
        findings[0] += " There, personal layers are averaged; personalized is each client on its own test rows."
    findings += [_worth(study, grid)] + [
        f"{number}. {answer.question} {answer.text}" for number, answer in enumerate(answered, start=1)
    ]
    columns = {name: (name, "test_accuracy") for name in grid.strategies}
    several = len(grid.personalized) > 1
    columns |= {f"{name} " * several + "personalized": (name, "personalized_accuracy") for name in grid.personalized}
    cells = [["alpha", *columns]] + [
        [
            f"{alpha:g}",
            *(spread_text(grid.cells[alpha, name], measure, percent=True) for name, measure in columns.values()),
        ]
        for alpha in grid.alphas
    ]
    return study.framed(cells, list(filter(None, findings)))


def sections(study: "Study", grid: Grid, answered: list[Answer]) -> list[Section]:
    done = [row for rows in grid.cells.values() for row in finished(rows)]
    text = (
        "Each point is an alpha: the mean over seeds, with their standard deviation, set slightly apart sideways. "
        "The baselines take the optimizer that did best on validation."
    )
    chart = Chart("accuracy-against-hd", partial(accuracy_against_hd, study, grid), (8, 4.4))
    found = [Section("Accuracy against skew", f"{text}\n\n{METHOD}", [chart] if done else [])]
    for number, answer in enumerate(answered, start=1):
        found += [Section(f"{number}. {answer.question}", answer.text), *answer.evidence]
    found += [
        curves_section(study, PART),
        _strategies(study, grid),
        *([tuning_section(study)] if len(study.tuning) else []),
    ]
    found += [*baselines.sections(study), *_data(study), *_partitions(study, grid)]
    for row in done[-1:]:
        run = study.open(row["run"])
        common = {
            key: value
            for key, value in run.summary["spec"].items()
            if key not in ("alpha", "strategy", "param", "seed")
        }
        found += [diagnostics.model_section(run), Section("Settings", "Of the federated runs.", table=settings(common))]
    return found


def accuracy_against_hd(study: "Study", grid: Grid, ax: Axes) -> Axes:
    distances = {a: pd.concat([grid.at(a, name, "hd") for name in grid.strategies]).mean() for a in grid.alphas}
    alphas = [alpha for alpha in grid.alphas if pd.notna(distances[alpha])]

    def line(name: str, scores: "list[pd.Series[float]]", shift: float = 0, **style: Any) -> None:
        means = [s.mean() for s in scores]
        spreads = [s.std() if s.count() > 1 else 0 for s in scores]
        if pd.notna(means).any():
            x = [distances[alpha] + shift for alpha in alphas]
            ax.errorbar(x, means, spreads, markersize=5, capsize=2, label=figures.literal(name), **style)

    for place, name in enumerate(grid.strategies):
        colour = study.colour([row for alpha in alphas for row in grid.cells[alpha, name]]) or "grey"
        style = {"color": colour, "marker": figures.MARKERS[place % len(figures.MARKERS)]}
        shift = 0.05 * ((place + 0.5) / len(grid.strategies) - 0.5)  # Or like strategies would hide each other.
        line(name + ", averaged" * (name in grid.personalized), [grid.at(a, name) for a in alphas], shift, **style)
        own = [grid.at(alpha, name, "personalized_accuracy") for alpha in alphas]
        line(f"{name}, personalized", own, shift, linestyle="--", **style)
    if pooled := baselines.best_cell(study, "centralized"):
        ax.axhline(_accuracy(pooled), color=colour_of("centralized"), linestyle=":", label="centralized")
    alone = [by_seed(baselines.best_cell(study, "local", alpha), "test_accuracy") for alpha in alphas]
    line("local, mean client", alone, color=colour_of("local"), linestyle=":", marker=".")
    top = ax.secondary_xaxis("top")
    top.set_ticks([distances[alpha] for alpha in alphas], [f"alpha {alpha:g}" for alpha in alphas], fontsize="small")
    figures.legend_beside(ax)
    return figures.tidy(ax, "Hellinger distance between clients", "test accuracy")


def _accuracy(rows: list[Json]) -> float:
    return fmean(row["measures"]["test_accuracy"] for row in rows)


def _worth(study: "Study", grid: Grid) -> str:
    clauses = []
    for alpha in dict.fromkeys([grid.alphas[0], grid.alphas[-1]] if REFERENCE in grid.strategies else []):
        alone = by_seed(baselines.best_cell(study, "local", alpha), "test_accuracy")
        both = pd.DataFrame({"joint": grid.at(alpha, REFERENCE), "alone": alone}).dropna()
        if len(both):
            clauses.append(f"{both['joint'].mean():.1%} against {both['alone'].mean():.1%} at alpha {alpha:g}")
    pooled = baselines.best_cell(study, "centralized")
    sentences = [f"FedAvg against a client alone, on the seeds that both ran: {', and '.join(clauses)}."] * bool(
        clauses
    )
    return " ".join(sentences + ([f"Pooling all rows gives {_accuracy(pooled):.1%}."] if pooled else []))


def _strategies(study: "Study", grid: Grid) -> Section:
    rows = []
    for name in grid.strategies:
        specs = [spec for a in grid.alphas for row in grid.cells[a, name] if (spec := study.outcome(row).get("spec"))]
        used = [spec["param"] or {key: spec[key] for key in ("local_epochs", "fraction")} for spec in specs]
        about = STRATEGIES.get(specs[0]["strategy"] if specs else name)
        values = "; ".join(dict.fromkeys(", ".join(f"{key}={v}" for key, v in one.items()) for one in used))
        rows.append((name, about.paper if about else "", about.key_settings if about else "", values))
    table = pd.DataFrame(rows, columns=["strategy", "paper", "what matters most", "values used"])
    return Section("Strategies", "", table=table)


def _data(study: "Study") -> list[Section]:
    if not (study.folder / EXPLORATION / SUMMARY).exists():
        return []
    exploration = Exploration(study.folder / EXPLORATION)
    about = exploration.overview()
    text = " ".join([f"{about.title}.", *about.findings])
    table = pd.DataFrame(about.cells[1:], columns=about.cells[0])
    return [replace(exploration_section(exploration), title="Data", text=text, table=table)]


def _partitions(study: "Study", grid: Grid) -> list[Section]:
    rows = []
    found = []
    for alpha in grid.alphas:
        done = {row["seed"]: row for name in grid.strategies for row in finished(grid.cells[alpha, name])}
        if done:
            seeds = list(done.values())
            run = study.open(done[min(done)]["run"])
            rows.append({"alpha": f"{alpha:g}"} | {name.upper(): spread_text(seeds, name) for name in skew.MEASURES})
            counts = np.array(run.manifest["counts"])
            charts = partition_charts(counts, run.data["classes"], f"alpha-{alpha:g}-")
            found.append(Section(f"alpha {alpha:g}: seed {min(done)}", skew.sizes_sentence(counts), charts, level=2))
    return [Section("Partitions", SKEW_NOTE, table=pd.DataFrame(rows)), *found] if rows else []
