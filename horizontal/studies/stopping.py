"""The report of the stopping study: what each criterion saves, and what it costs in accuracy."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.axes import Axes

from ...shared.reporting import figures
from ...shared.reporting.overview import Overview
from ...shared.reporting.report import Chart, Section
from ...shared.storage.run_folder import Json
from ...shared.study.cells import cell_name
from ...shared.study.comparisons import MARGIN, METHOD, Comparison, as_table, family
from ...shared.study.rows import by_seed, spread_text

if TYPE_CHECKING:
    from .result import Study

Criteria = dict[str, list[Json]]
_PRICES = {"samples": "samples trained on (millions)", "bytes": "bytes exchanged (MB)"}


def overview(study: "Study") -> Overview:
    cells = [["", "rounds", "samples (M)", "MB", "test accuracy"]]
    findings = []
    for part, criteria in _parts(study).items():
        for name, rows in criteria.items():
            rounds, samples, sent = (by_seed(rows, measure).mean() for measure in ("rounds_run", *_PRICES))
            price = [f"{rounds:.1f}", f"{samples / 1e6:.2f}", f"{sent / 1e6:,.0f}"] if pd.notna(rounds) else [""] * 3
            cells.append([", ".join(filter(None, [part, name])), *price, spread_text(rows, "test_accuracy")])
        findings += _bargain(part, criteria)
    return study.framed(cells, findings)


def sections(study: "Study") -> list[Section]:
    text = (
        "Up and to the left is better. A dot is a seed, and a large marker their mean. Samples are the rows that went "
        "through a training step, also in rounds and epochs that were thrown away; validation passes are not counted."
    )
    found = [Section("Price and performance", f"{text}\n\n{METHOD}")]
    for number, (part, criteria) in enumerate(_parts(study).items(), start=1):
        if any(row["measures"] for rows in criteria.values() for row in rows):
            charts = [Chart(f"{p}-{number}", partial(price_chart, criteria, p), (5.2, 4.4)) for p in _PRICES]
            against = f"Each against {next(iter(criteria))}."
            found.append(Section(part or "Criteria", against, charts, as_table(_against_first(criteria)), level=2))
    return found


def price_chart(criteria: Criteria, price: str, ax: Axes) -> Axes:
    for place, (name, rows) in enumerate(criteria.items()):
        x = by_seed(rows, price).dropna() / 1e6
        y = by_seed(rows, "test_accuracy").dropna()
        colour = figures.PALETTE[place % len(figures.PALETTE)]
        marker = figures.MARKERS[place % len(figures.MARKERS)]
        if len(y):
            ax.scatter(x, y, 14, colour, alpha=0.45, linewidths=0)
            size = 80 if place else 220  # A rule that never fires lands on the first.
            ax.scatter(x.mean(), y.mean(), size, colour, marker=marker, edgecolors="white", label=figures.literal(name))
    ax.set_xlim(left=0)
    figures.legend_above(ax, ncols=2)
    return figures.tidy(ax, _PRICES[price], "test accuracy")


def _parts(study: "Study") -> dict[str, Criteria]:
    """In each part, the first criterion is the one that the others are set against."""
    parts: dict[str, Criteria] = {}
    for part, labels, rows in study.groups():
        parts.setdefault(part, {})[cell_name("", labels)] = rows
    return parts


def _against_first(criteria: Criteria) -> list[Comparison]:
    (_, first), *others = ((name, by_seed(rows, "test_accuracy")) for name, rows in criteria.items())
    return family({name: scores - first for name, scores in others})


def _bargain(part: str, criteria: Criteria) -> list[str]:
    compared = _against_first(criteria)
    first = next(iter(criteria))

    def share(name: str, price: str) -> float:
        return float((by_seed(criteria[name], price) / by_seed(criteria[first], price)).mean())

    def told(comparison: Comparison) -> str:
        sent = share(comparison.name, "bytes")
        traffic = f" and {sent:.0%} of the bytes" if pd.notna(sent) else ""
        return (
            f'"{comparison.name}" takes {share(comparison.name, "samples"):.0%} of the samples{traffic}, for '
            f"{comparison.points} points ({comparison.verdict()})"
        )

    if not compared:
        return []
    by_price = sorted(compared, key=lambda comparison: share(comparison.name, "samples"))
    safe = [c for c in by_price if c.test and c.test.low > -MARGIN and share(c.name, "samples") < 1]
    idle = ", ".join(f'"{c.name}"' for c in compared if share(c.name, "samples") == 1)
    sentences = [f'{f"{part}: a" if part else "A"}gainst "{first}", the cheapest, {told(by_price[0])}.']
    if not safe:
        sentences.append(f"No saving is shown to cost less than {100 * MARGIN:g} point.")
    elif safe[0] is not by_price[0]:
        sentences.append(f"The cheapest that is shown to cost less than {100 * MARGIN:g} point, {told(safe[0])}.")
    return [" ".join(sentences) + f" Never stopped early: {idle}." * bool(idle)]
