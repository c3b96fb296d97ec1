"""The default model for tables."""

import math

import torch
from torch import Tensor, nn

_HIDDEN_UNITS = 32
# A label that is a number leaves far larger residuals than a class does, and the network would fit their noise.
_SINGLE_OUTPUT_SCALE = 0.4


class TabularNetwork(nn.Module):
    """A linear model plus a network with one hidden layer, as in Wide & Deep learning.

    Both start by giving zero. Under weight decay a hidden unit grows only if it explains enough of what the linear
    path leaves, so on a table without interactions the model stays a penalized regression.

    Attributes:
        base_rates: The log of each class's share of the training rows, which is added to the logits. Without it the
            hidden units would be spent on a rare outcome's intercept, and weight decay would raise every risk.
    """

    _flkit_stock = True
    base_rates: Tensor

    def __init__(self, shape: tuple[int, ...], n_outputs: int) -> None:
        super().__init__()
        n_inputs = math.prod(shape)
        self.linear = nn.Linear(n_inputs, n_outputs)
        self.hidden = nn.Linear(n_inputs, _HIDDEN_UNITS)
        self.output = nn.Linear(_HIDDEN_UNITS, n_outputs)
        self.network_scale = _SINGLE_OUTPUT_SCALE if n_outputs == 1 else 1.0
        self.register_buffer("base_rates", torch.zeros(n_outputs))
        for parameter in (*self.linear.parameters(), *self.output.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(1)
        # The output layer runs last, which makes it the head that personalized strategies keep at each client.
        linear: Tensor = self.linear(rows) + self.base_rates
        return linear.add(self.output(self.hidden(rows).relu()), alpha=self.network_scale)
