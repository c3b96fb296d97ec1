"""The baseline in which each client trains alone."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..base import Strategy

if TYPE_CHECKING:
    from torch import nn


class Local(Strategy):
    """Every weight stays at its client, so each client has a model of its own and stops by itself."""

    name = "local"
    colour = "grey"
    is_baseline = True

    def local_weights(self, model: nn.Module, layers: list[str]) -> Iterable[str]:
        return model.state_dict().keys()
