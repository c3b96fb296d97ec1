"""Training the worth study's networks with the round loop of an ordinary run, but in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ....datasets.dataset import SPLITS, Dataset
from ....datasets.splits import SplitRows
from ....shared.arrays import Array, Rows, Weights
from ....shared.cache import Cache
from ....shared.study.outcomes import RunOutcomes
from ....shared.training import modules
from ....shared.training.outputs import model_outputs
from ...availability.observer import Observer
from ...engines.simulated import simulate
from ...experiment import Experiment
from ...federation import CentralScorer, Federation
from ...models.tabular_training import TRAINING_OPTIONS
from ...models.training_alone import options_alone
from ...participants import LOCAL_WEIGHTS
from ...records.checkpoints import CHECKPOINT
from ...records.prefixes import Prefixes
from ...rounds import RoundLoop
from ...runner import run_experiment
from ...spec import Spec
from ...strategies.basic.centralized import Centralized
from ...strategies.basic.local import Local
from .learner import FINE_TUNING_ROUNDS, LOCAL, ModelLearner


class NetworkLearner(ModelLearner):
    """Trains the default model, or any other network, under the options that a run would have."""

    def __init__(self, spec: Spec, options: Mapping[str, Any], data: Dataset) -> None:
        """`options` are those from which `spec` was built. A site alone has other defaults for the rest."""
        self._cache = Cache()
        self._whole = Experiment.of_data(spec, data, self._cache)
        self.spec = self._whole.spec
        self.clients = [client.rows for client in self._whole.clients]
        self.unverifiable = self._whole.unverifiable
        self.uses_gpu = self._whole.network.plan.device == "cuda"

        # Defaults that depend on the number of rows stay open, since each training has its own rows.
        settled = {"model": self.spec.model, "select_by": self.spec.select_by, "workers": 1}
        own_options = options_alone(options, self.spec.model, self.spec.rounds)
        self._federated = spec.model_copy(update=settled | {"shapley": False})
        self._alone = Spec.build(own_options | {"strategy": Local.name}).model_copy(update=settled)

        self.identity = self._whole.chosen_identity() | {"rounds": self.spec.rounds}
        alone = self._experiment(self._alone, self.clients[:1], spec.seed).spec
        self.identity["training alone"] = {
            name: getattr(alone, name) for name in ("rounds", "patience", *TRAINING_OPTIONS)
        }

    def test_outputs(self, sites: Sequence[SplitRows], seed: int) -> dict[str, Array]:
        federation = self._experiment(self._federated, sites, seed)
        federated = _train(federation)
        all_rows = {split: np.concatenate([site[split] for site in sites]) for split in SPLITS}
        weights_by_model = {
            LOCAL: [_train(self._experiment(self._alone, [site], seed))[0] for site in sites],
            "federated": federated,
            "fine_tuned": self._fine_tune(federation, federated),
            "pooled": _train(self._experiment(self._alone, [all_rows], seed)) * len(sites),
        }
        test_rows = [site["test"] for site in sites]
        return {model: self._outputs(weights, test_rows) for model, weights in weights_by_model.items()}

    def outputs_elsewhere(self, sites: Sequence[SplitRows], rows: Rows, seed: int) -> Array | None:
        strategy = self._whole.strategy
        if strategy.personalizes or strategy.server_half.min_updates > len(sites):
            return None
        # The schedule of absences is by client number, and these sites have new numbers.
        spec = self._federated.model_copy(update={"available": [], "quorum": min(self.spec.quorum, len(sites))})
        return self._outputs(_train(self._experiment(spec, sites, seed))[:1], [rows])

    def store_runs(self, runs: RunOutcomes) -> list[str]:
        specs = {
            LOCAL: self._alone,
            "federated": self._federated,
            "pooled": self._alone.model_copy(update={"strategy": Centralized.name}),
        }
        for model, spec in specs.items():
            folder = runs.folder(model)
            if not folder.summary():
                in_folder = spec.model_copy(update={"out": folder.path, "report": False, "progress": False})
                run_experiment(Experiment.of_data(in_folder, self._whole.data, self._cache), "", Prefixes())
            folder.remove(CHECKPOINT)
        return list(specs)

    def _experiment(self, spec: Spec, sites: Sequence[SplitRows], seed: int) -> Experiment:
        """Return a run on these rows. It shares the data, the untrained network and its plan with all others."""
        whole = self._whole
        data = replace(whole.data, rows={split: np.concatenate([site[split] for site in sites]) for split in SPLITS})
        counts = np.array([np.bincount(data.y[site["train"]], minlength=len(data.classes)) for site in sites])
        spec = spec.model_copy(update={"seed": seed})
        return Experiment.assemble(spec, data, whole.samples, counts, whole.network, list(sites), self._cache)

    def _fine_tune(self, federation: Experiment, weights: Sequence[Weights]) -> list[Weights]:
        """Let each site go on alone from its federated weights, at the federation's last learning rate."""
        options = {name: getattr(federation.spec, name) for name in TRAINING_OPTIONS}
        options["lr"] = federation.train_config.in_round(federation.spec.rounds).optimizer.lr
        options |= {"lr_schedule": "constant", "rounds": FINE_TUNING_ROUNDS}
        sites = [client.rows for client in federation.clients]
        experiment = self._experiment(self._alone.model_copy(update=options), sites, federation.spec.seed)
        for client, own in zip(experiment.clients, weights, strict=True):
            client.state[LOCAL_WEIGHTS] = own
        return _train(experiment)

    def _outputs(self, weights_by_site: Sequence[Weights], rows_by_site: Sequence[Rows]) -> Array:
        """Return the outputs of each site's weights for its rows, site after site."""
        model = modules.copy_model(self._whole.model)
        outputs = []
        for weights, rows in zip(weights_by_site, rows_by_site, strict=True):
            modules.assign(modules.tensors(model), weights)
            outputs.append(model_outputs(model, self._whole.samples, rows))
        return torch.cat(outputs).double().numpy()


def _train(experiment: Experiment) -> list[Weights]:
    """Do all rounds, and return each client's whole model of the round that a run would report."""
    models: list[Weights] = []

    def run_rounds(federation: Federation, observer: Observer, score_centrally: CentralScorer | None) -> None:
        loop = RoundLoop(experiment, federation, score_centrally)
        state, _ = loop.start()
        while not loop.finished(state):
            state, events = loop.step(state)
            if events.failures:  # A run goes on without that site, but a verdict on the site could not.
                raise events.failures[0].error()
        selected_round = state.stopping[0].selected(experiment.spec.select)
        replies = observer.score_selected(selected_round, state.selected_weights, "validation")
        models.extend(state.selected_weights | reply.personal for reply in replies)

    simulate(experiment, experiment.network.plan, run_rounds)
    return models
