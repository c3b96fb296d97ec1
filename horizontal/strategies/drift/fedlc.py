"""FedLC (Zhang et al., 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..client import Client


# A class with no rows would get an infinite margin. This count gives it 100 · tau.
_SMALLEST_COUNT = 1e-8


class FedLC(Strategy):
    """Clients calibrate their logits by their own label counts, so that rare and missing classes are not suppressed.

    The loss is the cross-entropy of the logits less tau · n^(−1/4), where n is the client's rows of each class.
    """

    name = "fedlc"
    paper = "Zhang et al., Federated Learning with Label Distribution Skew via Logits Calibration, ICML 2022"
    key_settings = "tau, the strength of the calibration"
    needs_classes = True

    tau: float = Field(1.0, ge=0)

    def before_training(self, client: Client) -> None:
        client.logit_offsets = -self.tau * client.class_counts.float().clamp(min=_SMALLEST_COUNT) ** -0.25
