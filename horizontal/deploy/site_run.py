"""One run as a site has it: the model, the site's rows as agreed, and its run folder."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from ...datasets.sites.site_data import SiteData
from ...shared.errors import FlkitError
from ...shared.storage.run_folder import Json, notify
from ...shared.tasks.registry import recorded_task
from ...shared.training import modules
from ...shared.training.jobs import TrainConfig
from ...shared.training.planning import choose_plan
from ...shared.training.sources import Samples
from ..engines import messages
from ..engines.messages import Payload
from ..federation import Evaluate, Failure, Reply, Train
from ..models.probing import layers_in_order
from ..participants import ClientRunner, Participant
from ..result import Run
from ..transforms import UpdatePipeline
from .alone import tested, train_alone
from .site_code import SiteCode
from .site_comparison import ALONE
from .site_folder import SiteFolder
from .spec import JoinSpec
from .state_store import ClientStateStore


class SiteRun:
    """Trains and scores for the run that the server's `setup` describes. It locks the site's folder until closed."""

    def __init__(self, spec: JoinSpec, code: SiteCode, site_data: SiteData, setup: Json) -> None:
        self.token: str = setup["token"]
        self._given_options: list[str] = setup.get("given_options", [])
        self._spec = spec
        self._site_data = site_data
        self._rows = site_data.data.rows
        strategy = code.strategy(setup)
        self._model = code.model(setup)

        options = setup["details"]["spec"]
        data = setup["details"]["data"]
        offset = np.array(data["offset"], np.float32)
        scale = np.array(data["scale"], np.float32)
        task = recorded_task(data)
        inputs, labels = site_data.agreed(data)
        samples = Samples(inputs, task.targets(labels), task, offset, scale)
        self._samples = samples
        batch_size = options["batch_size"]
        batch = samples.inputs(self._rows["train"][: min(batch_size, 4)])
        plan = choose_plan(
            self._model, batch, device=spec.device, precision=options["precision"], batch_size=batch_size
        )
        layers = layers_in_order(self._model, tuple(data["shape"]))
        config = TypeAdapter(TrainConfig).validate_python(setup["config"])
        runner = ClientRunner.create(
            strategy, self._model, layers, samples, plan, config, seed=options["seed"], pipeline=UpdatePipeline()
        )
        self._answer = runner.in_this_process()

        details = setup["details"] | {"spec": options | code.references(setup), "plan": asdict(plan)}
        self._folder = SiteFolder(spec, site_data, self.token, details)
        self._states = ClientStateStore(self._folder.files)

    def close(self) -> None:
        self._folder.close()

    def answer(self, task: Payload) -> Payload:
        """Train or score. The reply to training carries the ids of the client's new state."""
        request = messages.to_request(task)
        state_ids = task.arrays.get("state", {})
        participant = Participant(self._rows, self._states.load(state_ids))
        answer = self._answer(request, participant)
        reply = messages.from_answer(answer)
        if isinstance(request, Train) and isinstance(answer, Reply):
            reply.arrays["state"] = self._states.save(participant.state, state_ids)
        return reply

    def save(self, task: Payload) -> Path:
        """Store the final model, with this site's own weights in it, and the run's summary. Return the folder."""
        summary = task.header["summary"]
        global_weights = task.arrays["weights"]
        participant = Participant(self._rows, self._states.load(task.arrays.get("state", {})))
        client = summary["clients"][0]["client"]
        # Scoring is how a strategy is made to personalize the weights, as it did for the reported scores.
        request = Evaluate(client, summary["best_round"], global_weights, "test", selected=True)
        scored = self._answer(request, participant)
        if isinstance(scored, Failure):
            raise replace(scored, site=self._spec.name).error()
        weights = modules.state_dict(self._model, global_weights | scored.personal)
        return self._folder.publish(summary, weights)

    def compare_alone(self) -> None:
        """Add to the saved summary how its model compares with one that is trained on this site's rows alone."""
        run = Run(self._folder.files.path, self._model)
        options = run.summary["spec"]
        data = self._site_data.alone(run.data)
        shared = tested(run.model, self._samples, self._rows, data.labels)
        model = self._spec.model or options["model"]
        out = self._folder.files.path / ALONE
        try:
            alone = train_alone(data, options, self._given_options, model, device=self._spec.device, out=out)
        except FlkitError as error:
            notify(f"Training on this site's rows alone failed. {error}")
            alone = None
        self._folder.add_comparison(run.task, data.labels[self._rows["test"]], shared, alone)
