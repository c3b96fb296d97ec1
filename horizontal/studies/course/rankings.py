"""The course study's first three questions, which compare the strategies with each other."""

import math
from itertools import combinations, groupby

import pandas as pd

from ....shared.reporting.report import Section
from ....shared.study.comparisons import (
    MARGIN,
    PairedComparison,
    compare_paired,
    comparison_table,
    format_comparisons,
)
from .answer import CourseAnswer, evidence_section
from .grid import REFERENCE, REFERENCE_TITLE, CourseGrid

_STEADINESS = (
    "In points, as means over the alphas. Jitter is the standard deviation of the change in validation accuracy "
    "from round to round, in a run's second half. The spread of a few seeds is too uncertain to test."
)


def similarity_answer(grid: CourseGrid) -> CourseAnswer:
    """Compare every pair of strategies at the least skew."""
    alpha = grid.alphas[0]
    question = f"At alpha {alpha:g}, do all strategies perform similarly?"
    pairs = _compare_all_pairs({name: grid.scores(alpha, name) for name in grid.strategies})
    if not pairs:
        return CourseAnswer(question)
    different = [pair for pair in pairs if pair.significant and abs(pair.mean) > MARGIN]
    similar = [pair for pair in pairs if pair.similar]
    pair_count = math.comb(len(grid.strategies), 2)
    if different:
        verdict = "No."
    elif len(similar) == pair_count:
        verdict = "Yes."
    else:
        verdict = "Not shown either way."
    widest = format_comparisons([max(pairs, key=lambda pair: abs(pair.mean))])
    text = (
        f"{verdict} Of {pair_count} pairs, {len(similar)} are shown to be within {100 * MARGIN:g} point, and "
        f"{len(different)} differ detectably with a mean beyond that. The widest gap is {widest}."
    )
    evidence = [evidence_section("Every pair", comparison_table(pairs))]
    return CourseAnswer(question, text + _caveats(grid, [alpha], pairs), evidence)


def degradation_answer(grid: CourseGrid) -> CourseAnswer:
    """Rank the strategies by the accuracy that they lose from the least skew to the most.

    Only those with all their runs are ranked, since one that diverged would be judged by its lucky seeds.
    """
    question = "Which strategy degrades slowest, and does the ranking change?"
    mild = grid.alphas[0]
    severe = grid.alphas[-1]
    incomplete = grid.incomplete(grid.alphas)
    names = [name for name in grid.strategies_with("test_accuracy") if name not in incomplete]
    if mild == severe or len(names) < 2:
        return CourseAnswer(question)

    losses = {name: grid.scores(mild, name) - grid.scores(severe, name) for name in names}
    order = sorted(losses, key=lambda name: losses[name].mean())
    # The scores picked the winner, so the correction must cover all pairs. The winner's pairs come first.
    pairs = _compare_all_pairs({name: losses[name] for name in order})
    clearly_larger = [pair for pair in pairs[: len(order) - 1] if pair.significant]
    listed_losses = ", ".join(f"{name} {100 * losses[name].mean():.1f}" for name in order)
    ranking, ranking_evidence = _ranking_change(grid, order)
    text = (
        f"From alpha {mild:g} to {severe:g}, {order[0]} loses least; in points: {listed_losses}. "
        f"Detectably larger losses: {format_comparisons(clearly_larger) or 'none'}. "
        f"{ranking}{_caveats(grid, grid.alphas, pairs)}"
    )
    if incomplete:
        text += " Those strategies are not ranked."
    evidence = [evidence_section("The loss of one, less that of another", comparison_table(pairs)), *ranking_evidence]
    return CourseAnswer(question, text, evidence)


def improvement_answer(grid: CourseGrid) -> CourseAnswer:
    """Compare each strategy with the reference: in accuracy, and in how much its learning curve jitters."""
    question = f"Does any strategy improve on {REFERENCE_TITLE}, or only steady it?"
    by_alpha = compare_paired(
        {
            f"{name}, alpha {alpha:g}": grid.scores(alpha, name) - grid.scores(alpha, REFERENCE)
            for name in grid.alternatives
            for alpha in grid.alphas
        }
    )
    if not by_alpha:
        return CourseAnswer(question)
    overall = _compare_with_reference(grid, grid.alternatives, "test_accuracy")
    # A personalized strategy's learning curve is on an easier task, so its jitter is not comparable.
    not_personalized = [name for name in grid.alternatives if name not in grid.personalized]
    jitter = _compare_with_reference(grid, not_personalized, "jitter")

    sentences = []
    if overall:
        sentences.append(f"Against {REFERENCE}, over all alphas: {format_comparisons(overall)}.")
    sentences.append(f"Detectably better, overall or at one alpha: {_list_significant(overall + by_alpha, +1)}.")
    sentences.append(f"Detectably worse: {_list_significant(overall + by_alpha, -1)}.")
    if jitter:
        sentences.append(f"Detectably steadier from round to round: {_list_significant(jitter, -1)}.")

    steadiness = pd.DataFrame(
        {
            "strategy": name,
            "spread over seeds": 100 * pd.Series([grid.scores(alpha, name).std() for alpha in grid.alphas]).mean(),
            "jitter": 100 * grid.mean_over_alphas(name, "jitter").mean(),
        }
        for name in [REFERENCE, *not_personalized]
    )
    evidence = [
        evidence_section(f"Mean over all alphas, less {REFERENCE}'s", comparison_table(overall)),
        evidence_section(f"At each alpha, less {REFERENCE}'s", comparison_table(by_alpha)),
        evidence_section("Steadiness", steadiness, _STEADINESS),
        evidence_section(f"Jitter, less {REFERENCE}'s", comparison_table(jitter, margin=False)),
    ]
    return CourseAnswer(question, " ".join(sentences) + _caveats(grid, grid.alphas, by_alpha), evidence)


def _compare_all_pairs(scores: "dict[str, pd.Series[float]]") -> list[PairedComparison]:
    pairs = combinations(scores, 2)
    return compare_paired({f"{later} − {earlier}": scores[later] - scores[earlier] for earlier, later in pairs})


def _compare_with_reference(grid: CourseGrid, names: list[str], measure: str) -> list[PairedComparison]:
    reference = grid.mean_over_alphas(REFERENCE, measure)
    return compare_paired({name: grid.mean_over_alphas(name, measure) - reference for name in names})


def _list_significant(comparisons: list[PairedComparison], sign: int) -> str:
    """List the significant differences that have this sign."""
    return format_comparisons([one for one in comparisons if one.significant and sign * one.mean > 0]) or "none"


def _caveats(grid: CourseGrid, alphas: list[float], comparisons: list[PairedComparison]) -> str:
    """Return sentences to append to an answer, on missing runs and on differences that could not be tested."""
    text = ""
    incomplete = [f"{name} ({status})" for name, status in grid.incomplete(alphas).items()]
    if incomplete:
        text += f" Runs are missing for {', '.join(incomplete)}."
    untested = sum(comparison.test is None for comparison in comparisons)
    if untested:
        subject = "The differences" if untested == len(comparisons) else f"{untested} of the differences"
        text += f" {subject} can only be described, with one seed or no spread."
    return text


def _ranking_change(grid: CourseGrid, names: list[str]) -> tuple[str, list[Section]]:
    """Say whether the ranking differs between the two most skewed alphas, and return the evidence too."""
    ranked = {alpha: sorted(names, key=lambda name: -grid.scores(alpha, name).mean()) for alpha in grid.alphas}
    as_text = {alpha: _format_ranking(grid, alpha, ranking) for alpha, ranking in ranked.items()}
    table = pd.DataFrame({"alpha": [f"{alpha:g}" for alpha in as_text], "best first": list(as_text.values())})
    evidence = [evidence_section("Ranking by mean", table)]

    moderate, severe = grid.alphas[-2:]
    pairs = list(combinations(ranked[moderate], 2))
    swapped = [(first, second) for first, second in pairs if ranked[severe].index(first) > ranked[severe].index(second)]
    if not swapped:
        return f"The ranking is the same at alpha {moderate:g} and {severe:g}.", evidence

    tested = compare_paired(
        {
            f"{first} − {second}, alpha {alpha:g}": grid.scores(alpha, first) - grid.scores(alpha, second)
            for first, second in pairs
            for alpha in (moderate, severe)
        }
    )
    gaps = {pair: tested[2 * index : 2 * index + 2] for index, pair in enumerate(pairs)}  # One at each alpha.
    reversed_pairs = [" and ".join(pair) for pair in swapped if all(gap.significant for gap in gaps[pair])]
    table = comparison_table([gap for pair in swapped for gap in gaps[pair]])
    evidence.append(evidence_section("The pairs that change places", table, "Corrected for all pairs at both alphas."))
    text = (
        f"The ranking is {as_text[moderate]} at alpha {moderate:g}, and {as_text[severe]} at alpha {severe:g}. "
        f"Detectably reversed: {', '.join(reversed_pairs) or 'none'}."
    )
    return text, evidence


def _format_ranking(grid: CourseGrid, alpha: float, ranking: list[str]) -> str:
    """Format a ranking as "a > b = c". Means that agree to a hundredth of a point are a tie."""
    ties = groupby(ranking, lambda name: round(grid.scores(alpha, name).mean(), 4))
    return " > ".join(" = ".join(names) for _, names in ties)
