"""FedBN (Li et al., 2021)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ....shared.errors import InputError
from ..base import Strategy
from ..layers import in_layers

if TYPE_CHECKING:
    from torch import nn


class FedBN(Strategy):
    """Each client keeps its BatchNorm layers, so that their statistics fit its own features."""

    name = "fedbn"
    paper = "Li et al., FedBN: Federated Learning on Non-IID Features via Local Batch Normalization, ICLR 2021"
    key_settings = "local epochs"
    colour = "#DDCC77"

    def local_weights(self, model: nn.Module, layers: list[str]) -> Iterable[str]:
        from torch.nn.modules.batchnorm import _BatchNorm

        norms = {name for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)}
        if not norms:
            raise InputError(
                "fedbn keeps BatchNorm layers at the clients, and this model has none. "
                "Choose a --model that has, such as cifar100-cnn or resnet18."
            )
        return in_layers(model.state_dict(), norms)
