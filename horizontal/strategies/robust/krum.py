"""Krum and Multi-Krum (Blanchard et al., 2017)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import AliasChoices, Field

from ..base import Strategy

if TYPE_CHECKING:
    from ..server import Server, Updates
    from ..tensors import Tensors


class Krum(Strategy):
    """The server takes the update that is nearest to its neighbours, or the mean of the `keep` nearest.

    `malicious` is the number of faulty clients to allow for. Buffers have no say in the choice, and follow it.
    """

    name = "krum"
    paper = "Blanchard et al., Machine Learning with Adversaries: Byzantine Tolerant Gradient Descent, NeurIPS 2017"
    key_settings = "the malicious clients allowed for; those kept"
    colour = "#225555"
    needs_each_update = True

    malicious: int = Field(0, ge=0, validation_alias=AliasChoices("malicious", "num_malicious_clients"))
    keep: int = Field(0, ge=0, validation_alias=AliasChoices("keep", "num_clients_to_keep"))

    @property
    def min_updates(self) -> int:
        # With fewer, it could pick the very update that it is there to drop.
        return max(2 * self.malicious + 3, self.keep)

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        from ..flower_rules import select_by_krum
        from ..server import mean_of

        return mean_of(select_by_krum(updates.each, self.malicious, max(self.keep, 1)))
