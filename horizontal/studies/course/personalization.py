"""The course study's fourth question: what personalized models gain, and on whose rows."""

import pandas as pd

from ....shared.study.comparisons import compare_paired, comparison_table
from ....shared.study.rows import format_mean
from .answer import CourseAnswer, evidence_section
from .grid import REFERENCE, CourseGrid

_NOTE = (
    "Each client's test rows have its own mix of classes, which a personalized model can exploit. Together they are "
    "the common test set, so the first table weights clients by their rows, and the second counts each once."
)


def personalization_answer(grid: CourseGrid) -> CourseAnswer:
    """Compare the first personalized strategy with its own shared model, and with the reference strategy."""
    question = "How do the personalized models compare with the shared one?"
    if not grid.personalized:
        return CourseAnswer(question)
    name = grid.personalized[0]
    personalized = {alpha: grid.scores(alpha, name, "personalized_accuracy") for alpha in grid.alphas}
    shared_models = {"its global model": name}
    if REFERENCE in grid.strategies:
        shared_models[REFERENCE] = REFERENCE
    compared = compare_paired(
        {
            f"personalized − {label}, alpha {alpha:g}": personalized[alpha] - grid.scores(alpha, strategy)
            for label, strategy in shared_models.items()
            for alpha in grid.alphas
        }
    )

    sentences = []
    finished_alphas = [alpha for alpha in grid.alphas if personalized[alpha].count()]
    for alpha in dict.fromkeys([finished_alphas[0], finished_alphas[-1]]):
        suffix = f", alpha {alpha:g}"
        verdicts = "; ".join(
            f"{one.name.removesuffix(suffix)} {one.points}, {one.verdict()}"
            for one in compared
            if one.name.endswith(suffix)
        )
        shared = grid.scores(alpha, name)
        scores = f"{personalized[alpha].mean():.1%} personalized"
        if shared.count():
            scores = f"{shared.mean():.1%} with its global model and {scores}"
        sentences.append(f"At alpha {alpha:g}, {name} scores {scores}" + (f" ({verdicts})." if verdicts else "."))

    by_rows = {
        f"{name}'s global model, common test set": (name, "test_accuracy"),
        "personalized, own test sets": (name, "personalized_accuracy"),
        f"{REFERENCE}, the same sets": (REFERENCE, "test_accuracy"),
    }
    by_clients = {
        f"{strategy}, {which} client": (strategy, f"{which}_client_accuracy")
        for which in ("mean", "worst")
        for strategy in (name, REFERENCE)
    }
    evidence = [
        evidence_section("By rows", _table_by_alpha(grid, by_rows), _NOTE),
        evidence_section("By clients, each on its own test set", _table_by_alpha(grid, by_clients)),
        evidence_section("Paired differences", comparison_table(compared)),
    ]
    return CourseAnswer(question, " ".join(sentences), evidence)


def _table_by_alpha(grid: CourseGrid, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """Return a table with one row per alpha. `columns` gives the strategy and the measure under each heading."""
    table = {"alpha": [f"{alpha:g}" for alpha in grid.alphas]}
    for heading, (strategy, measure) in columns.items():
        if strategy in grid.strategies:
            table[heading] = [format_mean(grid.cells[alpha, strategy], measure) for alpha in grid.alphas]
    return pd.DataFrame(table)
