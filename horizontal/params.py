"""Each strategy's own hyperparameters, which `--param` sets. Flower's names work too."""

from typing import Any

from pydantic import AliasChoices, Field, field_validator

from ..shared.options import Options


class Params(Options):
    @classmethod
    def spelling(cls, name: str) -> str:
        return f"--param {name}"


class FedProx(Params):
    mu: float = Field(0.01, ge=0, validation_alias=AliasChoices("mu", "proximal_mu"))


class FedAvgM(Params):
    beta: float = Field(0.5, ge=0, lt=1, validation_alias=AliasChoices("beta", "server_momentum"))
    eta: float = Field(1.0, gt=0, validation_alias=AliasChoices("eta", "server_learning_rate"))


class FedAdam(Params):
    eta: float = Field(0.03, gt=0)
    tau: float = Field(0.001, gt=0)
    beta_1: float = Field(0.9, ge=0, lt=1)
    beta_2: float = Field(0.99, ge=0, lt=1)


class FedPer(Params):
    personal_layers: int | list[str] = 1

    @field_validator("personal_layers", mode="before")
    @classmethod
    def _count_or_names(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return list(value)
        return int(value) if str(value).isdecimal() else [name.strip() for name in str(value).split(",")]


PARAMS: dict[str, type[Params]] = {"fedprox": FedProx, "fedavgm": FedAvgM, "fedadam": FedAdam, "fedper": FedPer}
