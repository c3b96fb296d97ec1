"""One run as a site has it: the model, the site's rows as agreed, and its run folder."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from ...datasets.sites.site_data import Holding
from ...shared.arrays import sha256
from ...shared.errors import FlkitError, InputError
from ...shared.storage.run_folder import MANIFEST, SUMMARY, Json, claim, notify, record_name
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
from ..records.stored_run import MODEL
from ..result import Run
from ..transforms import UpdatePipeline
from .alone import tested, train_alone
from .site_code import SiteCode
from .site_comparison import ALONE, compare
from .spec import JoinSpec
from .state_store import ClientStateStore


class SiteRun:
    """Trains and scores for the run that the server's `setup` describes. It locks the site's folder until closed."""

    def __init__(self, spec: JoinSpec, code: SiteCode, site_data: Holding, setup: Json) -> None:
        if site_data.describe().fingerprint != setup["fingerprint"]:
            raise InputError(
                f"{spec.dataset} has changed since this run began. Join with the data as it was, or have the "
                "server start another run with a new --out."
            )
        self.token: str = setup["token"]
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

        details = setup["details"] | {"spec": options | {"model": code.model_name(setup)}, "plan": asdict(plan)}
        details["data"] = site_data.with_own_population(spec.name, data)
        identity = {"site": spec.name, "server's run": self.token}
        self._lock = ExitStack()
        self._folder = self._lock.enter_context(
            claim(
                spec.out,
                kind=Run.kind,
                label=spec.name,
                identity=identity,
                details=details,
                migrate=lambda manifest: {key: manifest["identity"].get(key) for key in identity},
            )
        )
        self._states = ClientStateStore(self._folder)

    def close(self) -> None:
        self._lock.close()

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
            raise scored.error()
        weights = modules.state_dict(self._model, global_weights | scored.personal)

        manifest = self._folder.manifest()
        manifest["spec"]["rounds"] = summary["spec"]["rounds"]
        self._folder.write_json(MANIFEST, manifest)
        for row in summary["history"]:
            self._folder.write_json(record_name(int(row["round"])), {"round": row, "clients": []})
        own = {
            "spec": manifest["spec"],
            "plan": manifest["plan"],
            "weights_sha256": sha256(weights),
            "site": self._spec.name,
        }
        self._folder.publish(summary | own, {MODEL: weights})
        return self._folder.path

    def compare_alone(self) -> None:
        """Add to the saved summary how its model compares with one that is trained on this site's rows alone."""
        run = Run(self._folder.path, self._model)
        options = run.summary["spec"]
        data = self._site_data.alone(run.data)
        shared = tested(run.model, self._samples, self._rows, data.labels)
        model = self._spec.model or options["model"]
        try:
            alone = train_alone(data, options, model, device=self._spec.device, out=self._folder.path / ALONE)
        except FlkitError as error:
            notify(f"Training on this site's rows alone failed. {error}")
            alone = None
        test = self._rows["test"]
        patients = self._site_data.patients
        comparison = compare(run.task, data.labels[test], shared, alone, None if patients is None else patients[test])
        self._folder.write_json(SUMMARY, self._folder.read_json(SUMMARY) | {"comparison": comparison})
