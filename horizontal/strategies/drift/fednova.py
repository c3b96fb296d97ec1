"""FedNova (Wang et al., 2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base import Strategy

if TYPE_CHECKING:
    from ..client import Client
    from ..server import Server, Updates
    from ..tensors import Tensors


class FedNova(Strategy):
    """Each update is divided by its step length a_i, so that a client with more steps pulls no harder for them.

    The next weights are w + τ · Σ p_i (w_i − w) / a_i, where p_i is a client's share of the rows and τ = Σ p_i a_i.
    """

    name = "fednova"
    paper = (
        "Wang et al., Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization, "
        "NeurIPS 2020"
    )
    key_settings = "local epochs; the clients' learning rate"
    colour = "#882255"
    needs_sgd = True

    def after_training(self, client: Client) -> None:
        step_length = client.optimizer_config.step_length(client.steps)
        client.update_weight = client.n_rows / step_length
        client.extras["step_length"] = step_length

    def aggregate(self, server: Server, updates: Updates) -> Tensors:
        tau = float(updates.extras["step_length"])
        # The mean's weights add up to 1, where those in the formula add up to this.
        total_weight = updates.total_weight / updates.n_rows
        return {name: w + tau * total_weight * (updates.mean[name] - w) for name, w in server.weights.items()}
