"""A site's answers: what it holds, a task's outcome, and at the end its own copy of the model."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from torch import nn

from ...datasets.sites.site_data import Holding
from ...shared.arrays import sha256
from ...shared.cache import Cache
from ...shared.errors import FlkitError, InputError, describe, printable
from ...shared.storage.run_folder import MANIFEST, Json, RunFolder, claim, record_name
from ...shared.tasks.classification import Classification
from ...shared.training import modules
from ...shared.training.jobs import TrainConfig
from ...shared.training.planning import choose_plan
from ...shared.training.sources import Samples
from ...shared.user_code import anchored
from ..engines.client_app import answer
from ..engines.messages import Payload
from ..federation import Evaluate, Failure, Reply, Request
from ..identity import require_servers_code
from ..models import loading as models
from ..models.probing import layers_in_order
from ..participants import ClientRunner, Participant
from ..records.stored_run import MODEL
from ..result import Run
from ..strategies.registry import STRATEGIES
from ..transforms import UpdatePipeline
from .spec import READING, JoinSpec
from .state_store import ClientStateStore


@dataclass(frozen=True)
class _Workshop:
    holding: Holding
    model: nn.Module
    respond: Callable[[Request, Participant], Reply | Failure]
    folder: RunFolder


@dataclass
class Site:
    """`ending` is set when there is no more to do: to the site's folder, or to an error for its own user."""

    spec: JoinSpec
    say: Callable[[str], None]
    ending: Path | FlkitError | None = None
    _cache: Cache = field(default_factory=Cache)
    _claims: ExitStack = field(default_factory=ExitStack)

    def holding(self, reading: Json) -> Holding:
        """The site's own options come before the server's, and its lists of columns add to them."""
        chosen = {name: reading[name] for name in READING if name in reading.keys() - self.spec.model_fields_set}
        chosen |= {name: [*reading.get(name, []), *getattr(self.spec, name)] for name in ("drop", "categorical")}
        spec = self.spec.model_copy(update=chosen)
        return self._cache(repr([getattr(spec, name) for name in READING]), lambda: Holding.load(spec))

    def __call__(self, parcel: Payload) -> Payload:
        try:
            return self._respond(parcel)
        except FlkitError as error:  # Its message may quote the data, so it stays here.
            self.ending = error
        except Exception as error:
            self.ending = FlkitError(f"A task from the server could not be done. {describe(error)}")
        return Payload.refusal("It could not go on, and its own screen says why.")

    def _respond(self, parcel: Payload) -> Payload:
        ask = parcel.head["ask"]
        setup = parcel.head.get("setup", {})
        if ask == "stop":
            self.ending = FlkitError("The server ended the run, and its own screen says why.")
            return Payload({})
        if ask == "describe":
            return Payload({"site": self.holding(parcel.head["reading"]).describe().model_dump(mode="json")})
        shop = self._cache(("run", setup["token"]), lambda: self._set_up(setup))
        vault = ClientStateStore(shop.folder)
        tickets = parcel.arrays.get("state", {})
        client = Participant(shop.holding.data.rows, vault.open(tickets))
        if ask == "finish":
            self._save(shop, client, parcel)
            return Payload({})
        reply = answer(shop.respond, client, parcel)
        if failure := reply.failure(0):
            self.say(f"A task failed. {failure.reason}")
        elif ask == "train":
            self.say(f"Trained in round {parcel.head['round']}.")
            reply.arrays["state"] = vault.seal(client.state, tickets)
        return reply

    def _set_up(self, setup: Json) -> _Workshop:
        details = setup["details"]
        holding = self.holding(setup["reading"])
        spec = details["spec"]
        data = details["data"]
        if holding.describe().fingerprint != setup["fingerprint"]:
            raise InputError(
                f"{self.spec.dataset} has changed since this run began. Join with the data as it was, or have the "
                "server start another run with a new --out."
            )
        model, name = self._model(setup)
        scaling = (np.array(data[key], np.float32) for key in ("offset", "scale"))
        samples = Samples(*holding.agreed(data), Classification(tuple(data["classes"])), *scaling)
        batch = samples.inputs(holding.data.rows["train"][: min(spec["batch_size"], 4)])
        plan = choose_plan(
            model, batch, device=self.spec.device, precision=spec["precision"], batch_size=spec["batch_size"]
        )
        details = details | {"spec": spec | {"model": name}, "plan": asdict(plan)}
        identity = {"site": self.spec.name, "server's run": setup["token"]}
        claimed = claim(
            self.spec.out,
            kind=Run.kind,
            label=self.spec.name,
            identity=identity,
            details=details,
            migrate=lambda manifest: {key: manifest["identity"][key] for key in identity},
        )
        if not setup["strategy"]["built_in"]:
            raise InputError("The server trains with a strategy of its own.")
        strategy = STRATEGIES[setup["strategy"]["built_in"]].build(setup["strategy"]["param"])
        config = TypeAdapter(TrainConfig).validate_python(setup["config"])
        layers = layers_in_order(model, tuple(data["shape"]))
        runner = ClientRunner.create(
            strategy, model, layers, samples, plan, config, seed=spec["seed"], pipeline=UpdatePipeline()
        )
        return _Workshop(holding, model, runner.in_this_process(), self._claims.enter_context(claimed))

    def _model(self, setup: Json) -> tuple[nn.Module, str]:
        """A site never runs code that the server names."""
        spec = setup["details"]["spec"]
        data = setup["details"]["data"]
        own = self.spec.model
        if own is None and not models.is_built_in(spec["model"]):
            raise InputError(
                f"The server trains a model of its own, {printable(Path(spec['model']).name)}. Pass it as --model."
            )
        shape = tuple(data["shape"])
        name = f"<{getattr(own, '__name__', 'model')}>" if callable(own) else own
        factory = models.find_factory(own or spec["model"])
        if own and not (own == spec["model"] and models.is_built_in(own)):
            require_servers_code("model", setup["details"]["code"], factory)
        model = models.build(factory, shape, len(data["classes"]), spec["seed"])
        return model, anchored(name or spec["model"])

    def _save(self, shop: _Workshop, client: Participant, parcel: Payload) -> None:
        folder = shop.folder
        summary = parcel.head["summary"]
        weights = parcel.arrays["weights"]
        number = summary["clients"][0]["client"]
        tested = shop.respond(Evaluate(number, summary["best_round"], weights, "test", selected=True), client)
        if isinstance(tested, Failure):
            raise tested.error()
        saved = modules.state_dict(shop.model, weights | tested.personal)
        manifest = folder.manifest()
        manifest["spec"]["rounds"] = summary["spec"]["rounds"]
        folder.write_json(MANIFEST, manifest)
        for row in summary["history"]:
            folder.write_json(record_name(int(row["round"])), {"round": row, "clients": []})
        own = {"spec": manifest["spec"], "plan": manifest["plan"], "weights_sha256": sha256(saved)}
        folder.publish(summary | own | {"site": self.spec.name}, {MODEL: saved})
        self.ending = folder.path
