"""The course's fourth question: what personal layers gain, and on whose rows."""

import pandas as pd

from ...shared.study.comparisons import as_table, family
from ...shared.study.rows import spread_text
from .answer import Answer, evidence_of
from .grid import REFERENCE, Grid


def personalizing(grid: Grid) -> Answer:
    question = "How do the personalized models compare with the shared one?"
    if not grid.personalized:
        return Answer(question)
    name = grid.personalized[0]
    fedavg = REFERENCE in grid.strategies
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
    compared = family(gains)
    sentences = []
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
        evidence_of("By rows", _by_alpha(grid, columns), note),
        evidence_of("By clients, each on its own test set", _by_alpha(grid, clients)),
        evidence_of("Paired differences", as_table(compared)),
    ]
    return Answer(question, " ".join(sentences), evidence)


def _by_alpha(grid: Grid, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    columns = {title: source for title, source in columns.items() if source[0] in grid.strategies}
    return pd.DataFrame(
        {"alpha": f"{alpha:g}"} | {title: spread_text(grid.cells[alpha, s], m) for title, (s, m) in columns.items()}
        for alpha in grid.alphas
    )
