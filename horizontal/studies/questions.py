"""The course's five questions, each answered from the numbers: a short answer, and its evidence."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd
from rich.filesize import decimal

from ...shared.report import Section
from ...shared.study.comparisons import MARGIN, Comparison, as_table, family, spelled
from ...shared.study.result import spread_text
from .grid import REFERENCE, Grid

if TYPE_CHECKING:
    from .result import Study

_NO_DATA = "The study has too few finished runs of the kinds that this needs."
_TARGET_SHARE = 0.95


@dataclass(frozen=True)
class Answer:
    question: str
    text: str = _NO_DATA
    evidence: list[Section] = field(default_factory=list)


def answers(study: "Study", grid: Grid) -> list[Answer]:
    return [_alike(grid), _degrading(grid), _improving(grid), _personalizing(grid), _traffic(study, grid)]


def _caveats(grid: Grid, alphas: list[float], comparisons: list[Comparison]) -> str:
    lost = ", ".join(f"{name} ({fate})" for name, fate in grid.lost(alphas).items())
    untested = sum(comparison.test is None for comparison in comparisons)
    which = "The differences" if untested == len(comparisons) else f"{untested} of the differences"
    descriptive = f" {which} have one seed or no spread, and are descriptive only."
    return f" Runs are missing for {lost}." * bool(lost) + descriptive * bool(untested)


def _alike(grid: Grid) -> Answer:
    alpha = grid.alphas[0]
    question = f"At alpha {alpha:g}, do all strategies perform similarly?"
    pairs = family({f"{b} − {a}": grid.at(alpha, b) - grid.at(alpha, a) for a, b in combinations(grid.strategies, 2)})
    if not pairs:
        return Answer(question)
    apart, alike = [p for p in pairs if p.detected and abs(p.mean) > MARGIN], [p for p in pairs if p.similar]
    possible = math.comb(len(grid.strategies), 2)
    verdict = "No." if apart else "Yes." if len(alike) == possible else "Not shown either way."
    widest = spelled([max(pairs, key=lambda pair: abs(pair.mean))])
    text = (
        f"{verdict} Of {possible} pairs, {len(alike)} are shown to be within {100 * MARGIN:g} point, and {len(apart)} "
        f"differ detectably with a mean beyond that. The widest gap is {widest}."
    )
    return Answer(question, text + _caveats(grid, [alpha], pairs), [_evidence("Every pair", as_table(pairs))])


def _degrading(grid: Grid) -> Answer:
    """Only among strategies with all their runs, since one that diverged would be ranked by its lucky seeds."""
    question, mild, severe = (
        "Which strategy degrades slowest, and does the ranking change?",
        grid.alphas[0],
        grid.alphas[-1],
    )
    lost = grid.lost(grid.alphas)
    drops = {name: grid.at(mild, name) - grid.at(severe, name) for name in grid.strategies if name not in lost}
    if mild == severe or len(drops) < 2:
        return Answer(question)
    order = sorted(drops, key=lambda name: drops[name].mean())
    losses = ", ".join(f"{name} {100 * drops[name].mean():.1f}" for name in order)
    # The scores picked the winner, so the correction is for all pairs.
    pairs = family({f"{b} − {a}": drops[b] - drops[a] for a, b in combinations(order, 2)})
    clear = [pair for pair in pairs[: len(order) - 1] if pair.detected]
    ranking, tables = _ranking(grid, order)
    text = (
        f"From alpha {mild:g} to {severe:g}, {order[0]} loses least; in points: {losses}. "
        f"Detectably larger losses: {spelled(clear) or 'none'}. {ranking}{_caveats(grid, grid.alphas, pairs)}"
    )
    evidence = [_evidence("The loss of one, less that of another", as_table(pairs)), *tables]
    return Answer(question, text + " Those strategies are not ranked." * bool(lost), evidence)


def _ranking(grid: Grid, names: list[str]) -> tuple[str, list[Section]]:
    ranks = {alpha: sorted(names, key=lambda name: -grid.at(alpha, name).mean()) for alpha in grid.alphas}
    lines = {f"{alpha:g}": " > ".join(rank) for alpha, rank in ranks.items()}
    tables = [_evidence("Ranking by mean", pd.DataFrame(lines.items(), columns=["alpha", "best first"]))]
    moderate, severe = both = grid.alphas[-2:]
    pairs = list(combinations(ranks[moderate], 2))
    swaps = [(a, b) for a, b in pairs if ranks[severe].index(a) > ranks[severe].index(b)]
    if not swaps:
        return f"The ranking is the same at alpha {moderate:g} and {severe:g}.", tables
    tested = family({f"{a} − {b}, alpha {x:g}": grid.at(x, a) - grid.at(x, b) for a, b in pairs for x in both})
    gaps = {pair: tested[2 * place : 2 * place + 2] for place, pair in enumerate(pairs) if pair in swaps}
    real = ", ".join(" and ".join(pair) for pair, two in gaps.items() if all(gap.detected for gap in two))
    orders = ", and ".join(f"{lines[f'{alpha:g}']} at alpha {alpha:g}" for alpha in both)
    shown, note = [gap for two in gaps.values() for gap in two], "Corrected for all pairs at both alphas."
    tables.append(_evidence("The pairs that change places", as_table(shown), note))
    return f"The ranking is {orders}. Detectably reversed: {real or 'none'}.", tables


def _detected(comparisons: list[Comparison], sign: int) -> str:
    return spelled([c for c in comparisons if c.detected and sign * c.mean > 0]) or "none"


def _improving(grid: Grid) -> Answer:
    question = "Does any strategy improve on FedAvg, or only steady it?"
    each = family(
        {
            f"{name}, alpha {alpha:g}": grid.at(alpha, name) - grid.at(alpha, REFERENCE)
            for name in grid.rivals
            for alpha in grid.alphas
        }
    )
    if not each:
        return Answer(question)
    overall = family({name: grid.overall(name) - grid.overall(REFERENCE) for name in grid.rivals})
    # A personalized strategy's curve is of another task.
    shared = [name for name in grid.rivals if name not in grid.personalized]
    jitter = family({name: grid.overall(name, "jitter") - grid.overall(REFERENCE, "jitter") for name in shared})
    means = f"Against {REFERENCE}, over all alphas: {spelled(overall)}. " * bool(overall)
    text = (
        f"{means}Detectably better, overall or at one alpha: {_detected([*overall, *each], +1)}. "
        f"Detectably worse: {_detected([*overall, *each], -1)}."
        + f" Detectably steadier from round to round: {_detected(jitter, -1)}."
        * bool(jitter)
    )
    spreads = pd.DataFrame(
        {
            "strategy": name,
            "spread over seeds": 100 * pd.Series([grid.at(a, name).std() for a in grid.alphas]).mean(),
            "jitter": 100 * grid.overall(name, "jitter").mean(),
        }
        for name in [REFERENCE, *shared]
    )
    steadiness = (
        "In points, as means over the alphas. Jitter is the standard deviation of the change in validation accuracy "
        "from round to round, in a run's second half. The spread of a few seeds is too uncertain to test."
    )
    evidence = [
        _evidence(f"Mean over all alphas, less {REFERENCE}'s", as_table(overall)),
        _evidence(f"At each alpha, less {REFERENCE}'s", as_table(each)),
        _evidence("Steadiness", spreads, steadiness),
        _evidence(f"Jitter, less {REFERENCE}'s", as_table(jitter, margin=False)),
    ]
    return Answer(question, text + _caveats(grid, grid.alphas, each), evidence)


def _personalizing(grid: Grid) -> Answer:
    question = "How do the personalized models compare with the shared one?"
    if not grid.personalized:
        return Answer(question)
    name, fedavg = grid.personalized[0], REFERENCE in grid.strategies
    columns = {
        "averaged heads, common test set": (name, "test_accuracy"),
        "personalized, own test sets": (name, "personalized_accuracy"),
        f"{REFERENCE}, the same sets": (REFERENCE, "test_accuracy"),
    }
    clients = {
        f"{who}, {which} client": (who, f"{which}_client_accuracy")
        for which in ("mean", "worst")
        for who in (name, REFERENCE)
    }
    own = {alpha: grid.at(alpha, name, "personalized_accuracy") for alpha in grid.alphas}
    gains = {f"personalized − averaged heads, alpha {a:g}": own[a] - grid.at(a, name) for a in grid.alphas}
    gains |= {f"personalized − {REFERENCE}, alpha {a:g}": own[a] - grid.at(a, REFERENCE) for a in grid.alphas if fedavg}
    compared, sentences = family(gains), []
    finished = [alpha for alpha in grid.alphas if own[alpha].count()]
    for alpha in dict.fromkeys([finished[0], finished[-1]]):
        here = [c for c in compared if c.name.endswith(f", alpha {alpha:g}")]
        told = "; ".join(f"{c.name.partition(',')[0]} {c.points}, {c.verdict()}" for c in here)
        sentences.append(
            f"At alpha {alpha:g}, {name} scores {grid.at(alpha, name).mean():.1%} with averaged heads and "
            f"{own[alpha].mean():.1%} personalized ({told})."
        )
    note = (
        "Each client's test rows have its own mix of classes, which a personal head can exploit. Together they are the "
        "common test set, so the first table weights clients by their rows, and the second counts each once."
    )
    evidence = [
        _evidence("By rows", _by_alpha(grid, columns), note),
        _evidence("By clients, each on its own test set", _by_alpha(grid, clients)),
        _evidence("Paired differences", as_table(compared)),
    ]
    return Answer(question, " ".join(sentences), evidence)


def _traffic(study: "Study", grid: Grid) -> Answer:
    question = "How many bytes does each strategy exchange?"
    totals = {name: pd.concat([grid.at(a, name, "bytes") for a in grid.alphas]).mean() for name in grid.strategies}
    sizes = {name: decimal(round(total)) for name, total in totals.items() if pd.notna(total)}
    if not sizes:
        return Answer(question)
    alike = {size: [name for name in sizes if sizes[name] == size] for size in sizes.values()}
    text = (
        "A run, up and down together: " + "; ".join(f"{', '.join(names)} {size}" for size, names in alike.items()) + "."
    )
    rows = []
    for alpha in grid.alphas if REFERENCE in grid.strategies else []:
        if pd.notna(best := grid.at(alpha, REFERENCE, "validation_accuracy").mean()):
            target = math.floor(100 * _TARGET_SHARE * best) / 100
            costs = {name: _bytes_to_reach(study, grid.cells[alpha, name], target) for name in grid.strategies}
            rows.append({"alpha": f"{alpha:g}", "target": f"{target:.2f}", **costs})
    note = (
        f"The target is {_TARGET_SHARE:.0%} of {REFERENCE}'s mean validation accuracy, rounded down. A cell is the "
        "mean over the seeds that reach it. A personalized strategy is scored on the clients' own rows, an easier task."
    )
    evidence = [_evidence("Bytes in a run", pd.DataFrame({"strategy": list(sizes), "bytes": list(sizes.values())}))]
    return Answer(question, text, [*evidence, _evidence("Bytes to reach a target accuracy", pd.DataFrame(rows), note)])


def _bytes_to_reach(study: "Study", rows: list[dict[str, object]], target: float) -> str:
    costs, histories = [], [pd.DataFrame(h) for row in rows if (h := study.outcome(row).get("history"))]
    for history in histories:
        spent = (history["bytes_up"] + history["bytes_down"]).cumsum()[history["validation_accuracy"] >= target]
        costs += list(spent[:1])
    if not costs:
        return "not reached" if histories else ""
    return decimal(round(sum(costs) / len(costs))) + f" ({len(costs)} of {len(histories)})" * (
        len(costs) < len(histories)
    )


def _by_alpha(grid: Grid, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    columns = {title: source for title, source in columns.items() if source[0] in grid.strategies}
    return pd.DataFrame(
        {"alpha": f"{alpha:g}"} | {title: spread_text(grid.cells[alpha, s], m) for title, (s, m) in columns.items()}
        for alpha in grid.alphas
    )


def _evidence(title: str, table: pd.DataFrame, text: str = "") -> Section:
    return Section(title, text, table=table if len(table) else None, level=2)
