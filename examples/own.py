"""A model and a strategy of your own.

flkit horizontal run --dataset digits --model examples/own.py:Small --strategy examples/own.py:Clipped --param limit=2
"""

import numpy as np
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg
from torch import nn


class Small(nn.Sequential):
    """Any nn.Module will do that is built from (input_shape, n_classes) and gives logits."""

    def __init__(self, input_shape, n_classes):
        super().__init__(nn.Conv2d(input_shape[0], 16, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(n_classes))


class Clipped(FedAvg):
    """FedAvg in which no client moves the model by more than `limit`. Each --param is a keyword here."""

    def __init__(self, limit=1.0, **options):
        super().__init__(**options)
        self.limit = limit

    def configure_fit(self, server_round, parameters, client_manager):
        self.start = parameters_to_ndarrays(parameters)
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(self, server_round, results, failures):
        for _, result in results:
            pairs = zip(self.start, parameters_to_ndarrays(result.parameters), strict=True)
            steps = [(start, end - start) for start, end in pairs]
            length = float(np.sqrt(sum(np.square(step).sum() for _, step in steps)))
            scale = self.limit / max(length, self.limit)
            result.parameters = ndarrays_to_parameters([start + scale * step for start, step in steps])
        return super().aggregate_fit(server_round, results, failures)
