"""The course's five questions, each answered from the numbers: a short answer, and its evidence."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd
from rich.filesize import decimal

from ...shared.report import Section
from ...shared.study.comparisons import MARGIN, as_table, family, spelled
from ...shared.study.result import spread_text
from .grid import REFERENCE, Grid

if TYPE_CHECKING:
    from .result import Study

_NO_DATA = "There are too few finished runs to say."
_ONE_SEED = " With one seed this is descriptive only."
_TARGET_SHARE = 0.95


@dataclass(frozen=True)
class Answer:
    question: str
    text: str = _NO_DATA
    evidence: list[Section] = field(default_factory=list)


def answers(study: "Study", grid: Grid) -> list[Answer]:
    return [_alike(grid), _degrading(grid), _improving(grid), _personalizing(grid), _traffic(study, grid)]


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
    return Answer(
        question, text + _ONE_SEED * all(p.seeds == 1 for p in pairs), [_evidence("Every pair", as_table(pairs))]
    )


def _degrading(grid: Grid) -> Answer:
    question = "Which strategy degrades slowest, and does the ranking change?"
    mild, severe = grid.alphas[0], grid.alphas[-1]
    drops = {name: grid.at(mild, name) - grid.at(severe, name) for name in grid.strategies}
    drops = {name: drop for name, drop in drops.items() if drop.count()}
    if mild == severe or len(drops) < 2:
        return Answer(question)
    order = sorted(drops, key=lambda name: drops[name].mean())
    losses = ", ".join(f"{name} {100 * drops[name].mean():.1f}" for name in order)
    text = f"From alpha {mild:g} to {severe:g}, {order[0]} loses least; in points: {losses}."
    against = family({f"{name} − {order[0]}": drops[name] - drops[order[0]] for name in order[1:]})
    clear = [c for c in against if c.detected]
    text += f" Detectably larger losses: {spelled(clear)}." if clear else " No other's loss is detectably larger."
    evidence = [_evidence(f"The loss of each, less that of {order[0]}", as_table(against))]

    moderate = grid.alphas[-2]
    means = pd.DataFrame({alpha: {name: grid.at(alpha, name).mean() for name in order} for alpha in grid.alphas})
    ranks = {alpha: list(means[alpha].dropna().sort_values(ascending=False).index) for alpha in grid.alphas}
    evidence.append(
        _evidence(
            "Ranking by mean",
            pd.DataFrame({"alpha": [f"{a:g}" for a in ranks], "best first": [" > ".join(r) for r in ranks.values()]}),
        )
    )
    if set(ranks[moderate]) != set(ranks[severe]):
        return Answer(question, text, evidence)
    swaps = [(a, b) for a, b in combinations(ranks[moderate], 2) if ranks[severe].index(a) > ranks[severe].index(b)]
    if not swaps:
        return Answer(question, f"{text} The ranking is the same at alpha {moderate:g} and {severe:g}.", evidence)
    gaps = family(
        {f"{a} − {b}, alpha {x:g}": grid.at(x, a) - grid.at(x, b) for a, b in swaps for x in (moderate, severe)}
    )
    found = {gap.name for gap in gaps if gap.detected}
    real = [f"{a} and {b}" for a, b in swaps if all(f"{a} − {b}, alpha {x:g}" in found for x in (moderate, severe))]
    text += " The ranking is " + ", and ".join(f"{' > '.join(ranks[x])} at alpha {x:g}" for x in (moderate, severe))
    text += f"; detectably reversed: {', '.join(real)}." if real else ", but no reversal is detectable."
    return Answer(question, text, [*evidence, _evidence("The pairs that change places", as_table(gaps))])


def _improving(grid: Grid) -> Answer:
    question = "Does any strategy improve on FedAvg, or only steady it?"
    each = family(
        {
            f"{name} − {REFERENCE}, alpha {alpha:g}": grid.at(alpha, name) - grid.at(alpha, REFERENCE)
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
    better, steadier = (
        [c for c in overall if c.detected and c.mean > 0],
        [c for c in jitter if c.detected and c.mean < 0],
    )
    worse, in_places = [c for c in overall if c.detected and c.mean < 0], [c for c in each if c.detected and c.mean > 0]
    sentences = []
    if overall:
        best = max(overall, key=lambda c: c.mean)
        none = f"none is detectably better; the best is {spelled([best])}"
        sentences.append(f"Over all alphas, {f'better: {spelled(better)}' if better else none}.")
    sentences += [f"Worse: {spelled(worse)}."] * bool(worse)
    sentences.append(
        f"Better at one alpha: {spelled(in_places)}." if in_places else "None is detectably better at any one alpha."
    )
    if jitter:
        sentences.append(
            f"Steadier from round to round: {spelled(steadier)}." if steadier else "None is detectably steadier."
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
        _evidence("At each alpha", as_table(each)),
        _evidence("Steadiness", spreads, steadiness),
        _evidence(f"Jitter, less {REFERENCE}'s", as_table(jitter, margin=False)),
    ]
    return Answer(question, " ".join(sentences) + _ONE_SEED * all(c.seeds == 1 for c in each), evidence)


def _personalizing(grid: Grid) -> Answer:
    question = "How does FedPer's shared model compare with its personalized ones?"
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
        gain = [c for c in compared if c.name == f"personalized − {REFERENCE}, alpha {alpha:g}"]
        versus = f"; against {REFERENCE} on the same rows, {gain[0].points} points: {gain[0].verdict()}" if gain else ""
        sentences.append(
            f"At alpha {alpha:g}, {name} scores {grid.at(alpha, name).mean():.3f} with averaged heads and "
            f"{own[alpha].mean():.3f} personalized{versus}."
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
