"""The strategies by name, each with its paper and the hyperparameters that `--param` sets. Flower's names work too."""

from typing import Any, NamedTuple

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


class FedAdagrad(Params):
    eta: float = Field(0.03, gt=0)
    tau: float = Field(0.001, gt=0)


class FedAdam(FedAdagrad):
    beta_1: float = Field(0.9, ge=0, lt=1)
    beta_2: float = Field(0.99, ge=0, lt=1)


class TrimmedMean(Params):
    beta: float = Field(0.2, ge=0, lt=0.5)


class Krum(Params):
    malicious: int = Field(0, ge=0, validation_alias=AliasChoices("malicious", "num_malicious_clients"))
    keep: int = Field(0, ge=0, validation_alias=AliasChoices("keep", "num_clients_to_keep"))


class Scaffold(Params):
    eta: float = Field(1.0, gt=0)


class FedPer(Params):
    personal_layers: int | list[str] = 1

    @field_validator("personal_layers", mode="before")
    @classmethod
    def _count_or_names(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return list(value)
        return int(value) if str(value).isdecimal() else [name.strip() for name in str(value).split(",")]


class About(NamedTuple):
    params: type[Params] | None
    paper: str
    what_matters: str


_ADAPTIVE = "Reddi et al., Adaptive Federated Optimization, ICLR 2021"
_ROBUST = "Yin et al., Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates, ICML 2018"
_RATE = "eta, the server's learning rate; tau, which damps it"

# A strategy's place here gives it its colour, so add new ones at the end, and a colour in studies/figures.py.
STRATEGIES = {
    "fedavg": About(
        None,
        "McMahan et al., Communication-Efficient Learning of Deep Networks from Decentralized Data, AISTATS 2017",
        "local epochs; the fraction of clients",
    ),
    "fedprox": About(
        FedProx,
        "Li et al., Federated Optimization in Heterogeneous Networks, MLSys 2020",
        "mu, the pull towards the global model",
    ),
    "fedavgm": About(
        FedAvgM,
        "Hsu et al., Measuring the Effects of Non-Identical Data Distribution for Federated Visual Classification, "
        "2019",
        "beta, the server's momentum",
    ),
    "fedadam": About(FedAdam, _ADAPTIVE, _RATE),
    "fedper": About(
        FedPer, "Arivazhagan et al., Federated Learning with Personalization Layers, 2019", "which layers stay personal"
    ),
    "scaffold": About(
        Scaffold,
        "Karimireddy et al., SCAFFOLD: Stochastic Controlled Averaging for Federated Learning, ICML 2020",
        "the clients' and the server's learning rates",
    ),
    "fednova": About(
        None,
        "Wang et al., Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization, "
        "NeurIPS 2020",
        "local epochs; the clients' learning rate",
    ),
    "fedbn": About(
        None,
        "Li et al., FedBN: Federated Learning on Non-IID Features via Local Batch Normalization, ICLR 2021",
        "local epochs",
    ),
    "fedyogi": About(FedAdam, _ADAPTIVE, _RATE),
    "fedadagrad": About(FedAdagrad, _ADAPTIVE, _RATE),
    "median": About(None, _ROBUST, "the number of clients in a round"),
    "trimmed-mean": About(TrimmedMean, _ROBUST, "beta, the share cut from each end"),
    "krum": About(
        Krum,
        "Blanchard et al., Machine Learning with Adversaries: Byzantine Tolerant Gradient Descent, NeurIPS 2017",
        "the malicious clients allowed for; those kept",
    ),
}
BASELINES = ("centralized", "local")
PARAMS = {name: about.params for name, about in STRATEGIES.items() if about.params}
