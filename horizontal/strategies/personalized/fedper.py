"""FedPer (Arivazhagan et al., 2019)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from ....shared.errors import InputError, suggest
from ..base import Strategy
from ..layers import in_layers

if TYPE_CHECKING:
    from torch import nn


class FedPer(Strategy):
    """Clients share the model's base, and each keeps its last layers.

    `personal_layers` is the number of last layers to keep, or the layers' names.
    """

    name = "fedper"
    paper = "Arivazhagan et al., Federated Learning with Personalization Layers, 2019"
    key_settings = "which layers stay personal"
    colour = "#999933"

    personal_layers: int | list[str] = 1

    def local_weights(self, model: nn.Module, layers: list[str]) -> Iterable[str]:
        names = list(model.state_dict())
        if isinstance(self.personal_layers, int):
            return in_layers(names, layers[max(len(layers) - self.personal_layers, 0) :])
        personal = []
        for layer in self.personal_layers:
            inside = [name for name in names if name.startswith(f"{layer}.")]
            if not inside:
                raise InputError(f'The model has no layer "{layer}" with weights. {suggest(layer, layers)}')
            personal += inside
        return personal

    @field_validator("personal_layers", mode="before")
    @classmethod
    def _count_or_names(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return list(value)
        return int(value) if str(value).isdecimal() else [name.strip() for name in str(value).split(",")]
