"""The paper's five findings, each as a difference a seed that is positive where the finding is right."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from ....shared.storage.run_folder import Json
from ....shared.study.comparisons import MARGIN, Comparison, family
from . import effects, risk
from .settings import Setting

LITTLE = 0.05
METHOD = (
    "An effect is a difference in points between runs of one seed, with its 95% t interval. A finding holds if its "
    "effect is on its side with p < 0.05, after Holm's correction for this table. It does not hold if the effect is "
    f"on the other side, or the whole interval stays under {100 * MARGIN:g} point. With one seed the verdict only "
    f"describes: within {100 * MARGIN:g} point it is too close to call."
)


@dataclass(frozen=True)
class Evidence:
    """`effect` has a value a seed, and `measure` says what it is."""

    effect: "pd.Series[float]"
    measure: str


def _optimistic(setting: Setting) -> Evidence:
    return Evidence(effects.optimism(setting), "macro F1 of those present, less that of all")


def _indicated(setting: Setting) -> Evidence | None:
    left = {client: setting.scenario("start", client) for client in range(setting.base)}
    valued = setting.valued()
    losses = pd.DataFrame({client: effects.loss(setting, trials) for client, trials in left.items()}).dropna()
    values = pd.DataFrame({client: risk.early_value(valued, client) for client in left})
    if len(left) < 2:
        return None
    leads = {}
    for seed in losses.index.intersection(values.index):
        top = int(values.loc[seed].to_numpy().argmax())
        lost = losses.loc[seed].to_list()
        leads[seed] = lost.pop(top) - max(lost)
    measure = "macro F1 lost if the highest Shapley value leaves, less the most that another's leaving costs"
    return Evidence(pd.Series(leads, dtype=float), measure)


def _usable(setting: Setting) -> Evidence | None:
    sizes = effects.by_size(setting)
    if len(sizes) < 2:
        return None
    size = max(sizes)
    return Evidence(
        LITTLE - effects.own_loss(setting, size),
        f"{100 * LITTLE:g} points, less the accuracy lost on the leaver's own rows among {size} participants, where "
        f"the others cover {sizes[size].each(effects.cover).mean():.0%} of them",
    )


def _robust(setting: Setting) -> Evidence | None:
    sizes = effects.by_size(setting)
    if len(sizes) < 2:
        return None
    few = min(sizes)
    many = max(sizes)
    effect = effects.server_loss(setting, few) - effects.server_loss(setting, many)
    return Evidence(effect, f"test macro F1 lost among {few} participants, less that lost among {many}")


def _timed(setting: Setting) -> Evidence:
    effect = setting.scenario("end").last() - setting.scenario("start").last()
    return Evidence(effect, "macro F1 with participant 0 in the last two rounds, less that with it in the first two")


FINDINGS: dict[str, Callable[[Setting], Evidence | None]] = {
    "Evaluation without the absent is optimistic": _optimistic,
    "Shapley values point to the costliest failure": _indicated,
    "The leaver loses little if others have like data": _usable,
    "More participants soften a failure": _robust,
    "Being there late beats being there early": _timed,
}


def verdicts(settings: list[Setting]) -> list[Json]:
    """A row a finding and setting, for those that the finished runs can judge."""
    found = [
        ({"finding": number, "claim": claim, "setting": setting.name}, evidence)
        for number, (claim, measure) in enumerate(FINDINGS.items(), start=1)
        for setting in settings
        if (evidence := measure(setting))
    ]
    rows = []
    for comparison in family({str(place): evidence.effect for place, (_, evidence) in enumerate(found)}):
        (row, evidence) = found[int(comparison.name)]
        test = comparison.test
        rows.append(
            row
            | {"verdict": judged(comparison), "descriptive": test is None, "seeds": comparison.seeds}
            | {"effect": comparison.mean, "low": test and test.low, "high": test and test.high}
            | {"p_holm": test and comparison.p_holm, "measure": evidence.measure}
        )
    return rows


def judged(comparison: Comparison) -> str:
    test = comparison.test
    if comparison.detected if test else abs(comparison.mean) > MARGIN:
        return "holds" if comparison.mean > 0 else "does not hold"
    return "does not hold" if test and test.high < MARGIN else "too close to call"
