"""The coordinate-wise trimmed mean (Yin et al., 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..server import Server, Updates
    from ..tensors import Tensors


class TrimmedMean(Strategy):
    """Each weight becomes the mean of the clients' values, less the highest and the lowest share `beta` of them."""

    name = "trimmed-mean"
    paper = "Yin et al., Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates, ICML 2018"
    key_settings = "beta, the share cut from each end"
    colour = "#E69F00"
    needs_each_update = True

    beta: float = Field(0.2, ge=0, lt=0.5)

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        from ..flower_rules import trimmed_mean

        # Flower rounds down, which among few clients would trim nothing.
        share = max(self.beta, 1.01 / updates.count) if self.beta and updates.count > 2 else self.beta
        return trimmed_mean(updates.each, share)
