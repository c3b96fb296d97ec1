"""Survival analysis with Cox's partial likelihood, as in DeepSurv (Katzman et al., 2018)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..arrays import Array
from ..concordance import concordance
from .histogram import Histogram
from .metrics import MetricSums, pooled
from .moments import mean_and_deviation, summarize_numbers
from .ranking import bin_numbers, quantile_groups
from .task import LabelSummary, Task

if TYPE_CHECKING:
    from torch import Tensor

# The columns of the labels. Targets may have the third too, where one client holds the rows of several sites.
TIME = 0
EVENT = 1
SITE = 2
RISK_GROUPS = ("low", "middle", "high")
_RISK_BINS = 1024
_TIME_STEPS = 100
_HORIZON_DEVIATIONS = 4


@dataclass(frozen=True)
class Survival(Task):
    """Labels are rows × (follow-up time, event), where the event is 1 if it occurred and 0 if the row is censored.

    The model gives a risk score, the log of a relative hazard. Rows are compared only with others of their site.

    Attributes:
        horizon: The time at which the Kaplan–Meier curves end.
    """

    horizon: float = 1.0
    classes: tuple[str, ...] = field(default=(), init=False)

    kind = "survival"
    metrics = ("c_index",)
    headline_metric = "c_index"
    compares_rows = True
    output_meaning = "a risk score, the log of a relative hazard, and its loss is Cox's partial likelihood"

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (2,)

    @property
    def n_outputs(self) -> int:
        return 1

    def summarize(self, labels: Array) -> LabelSummary:
        return summarize_numbers(labels[:, TIME])

    def fitted_to(self, summaries: Sequence[LabelSummary]) -> Self:
        # The longest follow-up would be one patient's own, and does not add up across sites.
        mean, deviation = mean_and_deviation(summaries)
        return replace(self, horizon=float(f"{mean + _HORIZON_DEVIATIONS * deviation:.2g}") or 1.0)

    def targets(self, labels: Array) -> Array:
        return labels.astype(np.float64, copy=False)  # Rounding would tie times that differ.

    def targets_at_sites(self, labels: Array, site: Array) -> Array:
        return np.column_stack([self.targets(labels), site])

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's term of the negative log partial likelihood of these rows, with Breslow's ties."""
        return _cox_terms(outputs.squeeze(-1), targets[..., TIME], targets[..., EVENT])

    def stacked_loss(self, outputs: Tensor, targets: Tensor, row_weights: Tensor) -> Tensor:
        risks = outputs.squeeze(-1)
        # Padding leaves before any real row does, and so is in no real row's risk set.
        times = targets[:, TIME].masked_fill(row_weights == 0, -math.inf)
        terms = _cox_terms(risks, times.reshape(risks.shape), targets[:, EVENT].reshape(risks.shape))
        return terms.flatten().dot(row_weights)

    def predict(self, outputs: Tensor) -> Array:
        return outputs.squeeze(1).numpy()

    def prediction_columns(self, predictions: Array) -> dict[str, Array]:
        return {"prediction": predictions}

    def perfect_predictions(self, labels: Array) -> Array:
        return np.asarray(-labels[:, TIME])

    def headline_score(self, labels: Array, predictions: Array) -> float | None:
        """Return the C-index over all pairs of these rows."""
        concordant, comparable = concordance(labels[:, TIME], labels[:, EVENT], predictions)
        return concordant / comparable if comparable else None

    def row_statistics(self, outputs: Array, targets: Array) -> dict[str, Array]:
        order = np.argsort(-targets[:, TIME], kind="stable")
        negated_times = -targets[order, TIME]
        risks = outputs[order, 0]
        last_at_risk = negated_times.searchsorted(negated_times, side="right") - 1
        return {"loss": (np.logaddexp.accumulate(risks)[last_at_risk] - risks) * targets[order, EVENT]}

    @property
    def has_curves(self) -> bool:
        return True

    def curves(self, validation: MetricSums, test: MetricSums) -> dict[str, Any]:
        """Return a Kaplan–Meier curve for each risk group. The groups are thirds of the validation rows."""
        sizes = validation.histograms["follow_up"].dense().sum(axis=(1, 2))
        groups = quantile_groups(sizes, len(RISK_GROUPS))
        counts = test.histograms["follow_up"].dense()
        by_group = {name: counts[groups == number].sum(axis=0) for number, name in enumerate(RISK_GROUPS)}
        return {"kaplan_meier": {name: self._kaplan_meier(own) for name, own in by_group.items() if own.any()}}

    def _all_sums(self, outputs: Array, targets: Array) -> MetricSums:
        if targets.shape[1] <= SITE or not len(targets):
            return self._sums_of_one_site(outputs, targets)
        order = np.argsort(targets[:, SITE], kind="stable")
        sites = np.split(order, np.flatnonzero(np.diff(targets[order, SITE])) + 1)
        return pooled((self._sums_of_one_site(outputs[rows], targets[rows]) for rows in sites), n_classes=1)

    def _sums_of_one_site(self, outputs: Array, targets: Array) -> MetricSums:
        sums = self._quick_sums(outputs, targets)
        risks = outputs[:, 0]
        times = targets[:, TIME]
        events = targets[:, EVENT]
        concordant, comparable = concordance(times, events, risks)
        totals = sums.totals | {"concordant_pairs": concordant, "comparable_pairs": float(comparable)}
        # Times are rounded up to a step, and a row that outlasts the horizon is censored there.
        steps = np.ceil((times / self.horizon * _TIME_STEPS).round(9))
        has_event = (events > 0) & (steps <= _TIME_STEPS)
        indices = (bin_numbers(risks, _RISK_BINS), steps.clip(max=_TIME_STEPS).astype(int), has_event.astype(int))
        histogram = Histogram.of((_RISK_BINS, _TIME_STEPS + 1, 2), indices)
        return replace(sums, totals=totals, histograms={"follow_up": histogram})

    def _kaplan_meier(self, counts: Array) -> dict[str, Any]:
        """Return the curve of rows that are counted by time step and event, at the steps in which any of them left."""
        steps = np.flatnonzero(counts.sum(axis=1))
        events = counts[steps, 1]
        at_risk = counts[steps].sum(axis=1)[::-1].cumsum()[::-1]
        return {
            "rows": int(at_risk[0]),
            "events": int(events.sum()),
            "time": (steps * self.horizon / _TIME_STEPS).tolist(),
            "survival": np.cumprod(1 - events / at_risk).round(6).tolist(),
            "at_risk": at_risk.astype(int).tolist(),
        }


def _cox_terms(risks: Tensor, times: Tensor, events: Tensor) -> Tensor:
    """Return, for each event, minus the log of its share of the hazard of all rows still at risk, and 0 otherwise.

    Rows are compared along the last dimension. No shape depends on the data, so a step can be recorded and replayed.
    """
    import torch

    negated_times = (-times).contiguous()
    longest_first, order = negated_times.sort(dim=-1, stable=True)
    log_hazard_sums = risks.gather(-1, order).logcumsumexp(dim=-1)
    last_at_risk = torch.searchsorted(longest_first, negated_times, right=True) - 1
    return (log_hazard_sums.gather(-1, last_at_risk) - risks) * events.to(risks.dtype)
