"""Judging the paper's five findings. Each has an effect per seed, which is positive where the finding is right."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from ....shared.storage.run_folder import Json
from ....shared.study.comparisons import MARGIN, PairedComparison, compare_paired
from . import effects, risk
from .settings import FailureSetting

_SMALL_LOSS = 0.05  # The accuracy that counts as "loses little" in finding 3.
METHOD = (
    "An effect is a difference in points between runs of one seed, with its 95% t interval. A finding holds if its "
    "effect is on its side with p < 0.05, after Holm's correction for this table. It does not hold if the effect is "
    f"on the other side, or the whole interval stays under {100 * MARGIN:g} point. With one seed the verdict only "
    f"describes: within {100 * MARGIN:g} point it is too close to call."
)


@dataclass(frozen=True)
class FindingEffect:
    """A finding's effect in one setting: its value for each seed, and a description of what was measured."""

    by_seed: "pd.Series[float]"
    description: str


def _evaluation_is_optimistic(setting: FailureSetting) -> FindingEffect:
    return FindingEffect(effects.optimism(setting), "macro F1 of those present, less that of all")


def _shapley_finds_costliest(setting: FailureSetting) -> FindingEffect | None:
    clients = range(setting.base_size)
    if len(clients) < 2:
        return None
    shapley_runs = setting.shapley_runs()
    losses = pd.DataFrame(
        {client: effects.validation_drop(setting, setting.scenario("start", client)) for client in clients}
    )
    values = pd.DataFrame({client: risk.early_shapley_value(shapley_runs, client) for client in clients})
    leads = {}
    for seed in losses.dropna().index.intersection(values.index):
        highest_valued = int(values.loc[seed].to_numpy().argmax())
        other_losses = losses.loc[seed].to_list()
        its_loss = other_losses.pop(highest_valued)
        leads[seed] = its_loss - max(other_losses)
    description = "macro F1 lost if the highest Shapley value leaves, less the most that another's leaving costs"
    return FindingEffect(pd.Series(leads, dtype=float), description)


def _leaver_loses_little(setting: FailureSetting) -> FindingEffect | None:
    by_size = effects.departures_by_size(setting)
    if len(by_size) < 2:
        return None
    size = max(by_size)
    return FindingEffect(
        _SMALL_LOSS - effects.own_rows_drop(setting, size),
        f"{100 * _SMALL_LOSS:g} points, less the accuracy lost on the leaver's own rows among {size} participants, "
        f"where the others cover {by_size[size].map(effects.coverage).mean():.0%} of them",
    )


def _larger_is_more_robust(setting: FailureSetting) -> FindingEffect | None:
    by_size = effects.departures_by_size(setting)
    if len(by_size) < 2:
        return None
    few = min(by_size)
    many = max(by_size)
    effect = effects.server_test_drop(setting, few) - effects.server_test_drop(setting, many)
    return FindingEffect(effect, f"test macro F1 lost among {few} participants, less that lost among {many}")


def _late_beats_early(setting: FailureSetting) -> FindingEffect:
    effect = setting.scenario("end").reported() - setting.scenario("start").reported()
    description = "macro F1 with participant 0 in the last two rounds, less that with it in the first two"
    return FindingEffect(effect, description)


# Each claim, and the function that measures it. That returns None if the setting lacks the scenarios.
FINDINGS: dict[str, Callable[[FailureSetting], FindingEffect | None]] = {
    "Evaluation without the absent is optimistic": _evaluation_is_optimistic,
    "Shapley values point to the costliest failure": _shapley_finds_costliest,
    "The leaver loses little if others have like data": _leaver_loses_little,
    "More participants soften a failure": _larger_is_more_robust,
    "Being there late beats being there early": _late_beats_early,
}


def judge_findings(settings: list[FailureSetting]) -> list[Json]:
    """Return one row per finding and setting that the finished runs can judge."""
    measured = {}
    for number, (claim, measure) in enumerate(FINDINGS.items(), start=1):
        for setting in settings:
            effect = measure(setting)
            if effect:
                row = {"finding": number, "claim": claim, "setting": setting.name}
                measured[f"{number} {setting.name}"] = (row, effect)

    rows = []
    for comparison in compare_paired({name: effect.by_seed for name, (_, effect) in measured.items()}):
        row, effect = measured[comparison.name]
        test = comparison.test
        rows.append(
            {
                **row,
                "verdict": verdict(comparison),
                "descriptive": test is None,
                "seeds": comparison.seeds,
                "effect": comparison.mean,
                "low": test.low if test else None,
                "high": test.high if test else None,
                "p_holm": comparison.p_holm if test else None,
                "measure": effect.description,
            }
        )
    return rows


def verdict(comparison: PairedComparison) -> str:
    """Return whether a finding holds, by the rules in `METHOD`."""
    test = comparison.test
    is_clear = comparison.significant if test else abs(comparison.mean) > MARGIN
    if is_clear:
        return "holds" if comparison.mean > 0 else "does not hold"
    return "does not hold" if test and test.high < MARGIN else "too close to call"
