"""The course's first three questions, which set the strategies against each other."""

import math
from itertools import combinations, groupby

import pandas as pd

from ...shared.reporting.report import Section
from ...shared.study.comparisons import MARGIN, Comparison, as_table, family, spelled
from .answer import Answer, evidence_of
from .grid import REFERENCE, Grid


def _caveats(grid: Grid, alphas: list[float], comparisons: list[Comparison]) -> str:
    lost = ", ".join(f"{name} ({fate})" for name, fate in grid.lost(alphas).items())
    untested = sum(comparison.test is None for comparison in comparisons)
    which = "The differences" if untested == len(comparisons) else f"{untested} of the differences"
    descriptive = f" {which} can only be described, with one seed or no spread."
    return f" Runs are missing for {lost}." * bool(lost) + descriptive * bool(untested)


def alike(grid: Grid) -> Answer:
    alpha = grid.alphas[0]
    question = f"At alpha {alpha:g}, do all strategies perform similarly?"
    pairs = family({f"{b} − {a}": grid.at(alpha, b) - grid.at(alpha, a) for a, b in combinations(grid.strategies, 2)})
    if not pairs:
        return Answer(question)
    apart = [p for p in pairs if p.detected and abs(p.mean) > MARGIN]
    close = [p for p in pairs if p.similar]
    possible = math.comb(len(grid.strategies), 2)
    verdict = "No." if apart else "Yes." if len(close) == possible else "Not shown either way."
    widest = spelled([max(pairs, key=lambda pair: abs(pair.mean))])
    text = (
        f"{verdict} Of {possible} pairs, {len(close)} are shown to be within {100 * MARGIN:g} point, and {len(apart)} "
        f"differ detectably with a mean beyond that. The widest gap is {widest}."
    )
    return Answer(question, text + _caveats(grid, [alpha], pairs), [evidence_of("Every pair", as_table(pairs))])


def degrading(grid: Grid) -> Answer:
    """Only among strategies with all their runs, since one that diverged would be ranked by its lucky seeds."""
    question = "Which strategy degrades slowest, and does the ranking change?"
    mild = grid.alphas[0]
    severe = grid.alphas[-1]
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
    evidence = [evidence_of("The loss of one, less that of another", as_table(pairs)), *tables]
    return Answer(question, text + " Those strategies are not ranked." * bool(lost), evidence)


def _ranking(grid: Grid, names: list[str]) -> tuple[str, list[Section]]:
    ranks = {alpha: sorted(names, key=lambda name: -grid.at(alpha, name).mean()) for alpha in grid.alphas}
    lines = {f"{alpha:g}": _in_order(grid, alpha, rank) for alpha, rank in ranks.items()}
    tables = [evidence_of("Ranking by mean", pd.DataFrame(lines.items(), columns=["alpha", "best first"]))]
    moderate, severe = both = grid.alphas[-2:]
    pairs = list(combinations(ranks[moderate], 2))
    swaps = [(a, b) for a, b in pairs if ranks[severe].index(a) > ranks[severe].index(b)]
    if not swaps:
        return f"The ranking is the same at alpha {moderate:g} and {severe:g}.", tables
    tested = family({f"{a} − {b}, alpha {x:g}": grid.at(x, a) - grid.at(x, b) for a, b in pairs for x in both})
    gaps = {pair: tested[2 * place : 2 * place + 2] for place, pair in enumerate(pairs) if pair in swaps}
    real = ", ".join(" and ".join(pair) for pair, two in gaps.items() if all(gap.detected for gap in two))
    orders = ", and ".join(f"{lines[f'{alpha:g}']} at alpha {alpha:g}" for alpha in both)
    shown = [gap for two in gaps.values() for gap in two]
    note = "Corrected for all pairs at both alphas."
    tables.append(evidence_of("The pairs that change places", as_table(shown), note))
    return f"The ranking is {orders}. Detectably reversed: {real or 'none'}.", tables


def _in_order(grid: Grid, alpha: float, rank: list[str]) -> str:
    """Means that are equal to a hundredth of a point stand as a tie."""
    ties = groupby(rank, lambda name: round(grid.at(alpha, name).mean(), 4))
    return " > ".join(" = ".join(names) for _, names in ties)


def _detected(comparisons: list[Comparison], sign: int) -> str:
    return spelled([c for c in comparisons if c.detected and sign * c.mean > 0]) or "none"


def improving(grid: Grid) -> Answer:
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
        evidence_of(f"Mean over all alphas, less {REFERENCE}'s", as_table(overall)),
        evidence_of(f"At each alpha, less {REFERENCE}'s", as_table(each)),
        evidence_of("Steadiness", spreads, steadiness),
        evidence_of(f"Jitter, less {REFERENCE}'s", as_table(jitter, margin=False)),
    ]
    return Answer(question, text + _caveats(grid, grid.alphas, each), evidence)
