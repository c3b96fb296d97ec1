"""The coordinate-wise median (Yin et al., 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base import Strategy

if TYPE_CHECKING:
    from ..server import Server, Updates
    from ..tensors import Tensors


class Median(Strategy):
    """Each weight becomes the median of the clients' values. Every client counts alike, whatever its size."""

    name = "median"
    paper = "Yin et al., Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates, ICML 2018"
    key_settings = "the number of clients in a round"
    colour = "#CC6677"
    needs_each_update = True

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        from ..flower_rules import median

        return median(updates.each)
