"""Apple's pfl, in one process."""

from typing import Any

import torch
import work
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam.base import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

options = work.options()
shards = [work.shard(options.shards, client) for client in range(options.clients)]
validation = work.shard(options.shards, "validation")
model = work.network(options.model, validation)
model.loss = lambda x, y: torch.nn.functional.cross_entropy(model.train()(x), y.long())
model.metrics = lambda *_: {}  # Spares pfl a pass over every client's rows that no other peer makes.


def shuffled(client: int) -> Dataset:
    order = torch.randperm(len(shards[client][1]))
    return Dataset(tuple(tensor[order] for tensor in shards[client]))


class Validate(TrainingProcessCallback):
    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        work.validate(model, *validation)
        return False, Metrics()


federation = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", list(range(options.clients))))
FederatedAveraging().run(
    algorithm_params=NNAlgorithmParams(
        central_num_iterations=options.rounds,
        evaluation_frequency=options.rounds + 1,
        train_cohort_size=options.clients,
        val_cohort_size=0,
    ),
    backend=SimulatedBackend(federation, federation, postprocessors=[WeightByDatapoints()]),
    model=PyTorchModel(model, torch.optim.Adam, central_optimizer=torch.optim.SGD(model.parameters(), lr=1.0)),
    model_train_params=NNTrainHyperParams(local_num_epochs=1, local_learning_rate=work.LR, local_batch_size=work.BATCH),
    model_eval_params=NNEvalHyperParams(local_batch_size=256),
    callbacks=[Validate()],
)
