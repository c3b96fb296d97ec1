"""MOON, model-contrastive federated learning (Li, He and Song, 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from ..base import Strategy

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ..client import Client


class Moon(Strategy):
    """A client's representation of a row is drawn to the global model's, and away from its own previous model's.

    The representation is the input of the model's last layer, so any projection head is part of the model.
    """

    name = "moon"
    paper = "Li, He and Song, Model-Contrastive Federated Learning, CVPR 2021"
    key_settings = "mu, the weight of the contrastive loss"

    mu: float = Field(1.0, ge=0)
    temperature: float = Field(0.5, gt=0)

    def train(self, client: Client) -> None:
        from torch.nn.functional import cosine_similarity, softplus

        head = client.layers[-1]
        global_model = client.copy_model(client.global_weights).requires_grad_(False)
        previous_model = client.copy_model(client.state.get("previous", {})).requires_grad_(False)

        def loss(client: Client, inputs: Tensor, targets: Tensor) -> Tensor:
            _, z_global = _outputs_and_representation(global_model, head, inputs.clone())
            _, z_previous = _outputs_and_representation(previous_model, head, inputs.clone())
            outputs, z = _outputs_and_representation(client.model, head, inputs)
            positive = cosine_similarity(z, z_global) / self.temperature
            negative = cosine_similarity(z, z_previous) / self.temperature
            # This is −log(exp(positive) / (exp(positive) + exp(negative))).
            contrastive = softplus(negative - positive).mean()
            return client.task_loss(outputs, targets) + self.mu * contrastive

        client.fit(loss=loss)
        client.state["previous"] = client.weights


def _outputs_and_representation(model: nn.Module, head: str, inputs: Tensor) -> tuple[Tensor, Tensor]:
    head_inputs: list[Tensor] = []
    with model.get_submodule(head).register_forward_pre_hook(lambda _, arguments: head_inputs.append(arguments[0])):
        outputs = model(inputs)
    return outputs, head_inputs[-1].flatten(1).float()
