"""`serve`: agree with the sites on their data, run the round loop over them, and hand each the model."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from flwr.app import Context, RecordDict
from flwr.serverapp import Grid
from pydantic import ValidationError

from ...datasets.sites.agreement import agree
from ...datasets.sites.site_data import Description
from ...shared.arrays import nbytes
from ...shared.errors import FlkitError, InputError
from ...shared.progress import ProgressDisplay
from ...shared.storage.run_folder import MANIFEST, SUMMARY, Json, RunFolder, folder_name
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import SERVER, Address
from ..availability.observer import Observer
from ..engines import Work
from ..engines.flower_settings import without_telemetry
from ..engines.grid import Post, server_app
from ..engines.messages import Payload
from ..models import loading as models
from ..models.architectures import BY_DATA
from ..records.checkpoints import restore_checkpoint
from ..records.stored_run import MODEL
from ..result import Run
from ..runner import run_experiment
from .gate import listening
from .link import Link, LinkGrid
from .served import Served
from .sites import Checked, Sites
from .spec import READING, ServeSpec

_DELIVERED = "delivered.json"
_NOT_FOR_SITES = ("failures", "missing_by_class")  # They tell of one other site.


def serve(spec: ServeSpec) -> Run:
    credentials = Credentials.load(spec.certs, SERVER)
    if spec.model not in BY_DATA:
        models.find_factory(spec.model or "")
    server = _Server(spec, ProgressDisplay(spec.progress))
    with without_telemetry():
        link = Link()
        with listening(link, spec.sites, Address.parse(spec.listen), credentials):
            server_app(lambda grid: server.run(link, grid))(LinkGrid(link), Context(0, 0, {}, RecordDict(), {}))
    return Run(server.folder.path, factory=spec.model if callable(spec.model) else None)


@dataclass
class _Server:
    spec: ServeSpec
    display: ProgressDisplay
    folder: RunFolder = field(init=False)

    def run(self, link: Link, grid: Grid) -> None:
        sites = Sites(self.spec.sites, link, Post(grid, link.client_nodes, self.spec.deadline), self.display.say)
        options = self.spec.model_dump(exclude={"rounds", *self.spec.unused() - set(READING)})
        label = folder_name("served", options)
        # A default folder is named after the sites' data too, so only a run that has not ended is taken on trust.
        begun = (path.parent for path in sorted(Path("runs").glob(f"{label}-*/{MANIFEST}")))
        out = self.spec.out or next((path for path in begun if not (path / SUMMARY).exists()), None)
        agreement = earlier = self._open(out) if out else None
        self.display.say(f"Listening on {self.spec.listen}.")
        try:
            if not agreement:
                agreement = self._enrol(sites)
                out = out or Path("runs") / folder_name(label, {"data": agreement["fingerprints"]})
                agreement = self._open(out) or agreement
                self.folder.remove(_DELIVERED)
            served = Served.of(self.spec.model_copy(update={"out": out}), agreement)
            sites.setups = served.setups()
            link.most_bytes = 2 * nbytes(served.initial_weights) + 16 * len(served.data.classes) ** 2 + 2**20
            run_experiment(served, "", engine=lambda experiment, plan, work: self._train(served, sites, work))
        except FlkitError as error:
            # Where an earlier run's folder is refused, its sites can wait for the right command.
            if not earlier or not isinstance(error, InputError):
                sites({client: Payload({"ask": "stop"}) for client in link.ready()})  # The error may quote one of them.
            raise
        self._deliver(served, sites)

    def _open(self, out: Path) -> Json | None:
        """What the sites agreed on, if the folder has a run."""
        self.folder = RunFolder(out)
        with self.folder.locked():
            if not self.folder.has(MANIFEST):
                return None
            agreement: Json = self.folder.manifest(Run.kind).get("agreement", {})
        if agreement.get("sites") != self.spec.sites:
            raise InputError(f"{out} holds another run, not one of these sites. Choose another --out.")
        return agreement

    def _enrol(self, sites: Sites) -> Json:
        reading = {name: getattr(self.spec, name) for name in READING if name in self.spec.model_fields_set}
        told: dict[int, Description] = {}
        while missing := set(range(len(sites.names))) - told.keys():
            there = sites.gather(missing, 1)
            for client, answer in sites({c: Payload({"ask": "describe", "reading": reading}) for c in there}).items():
                if failure := answer.failure(client):
                    self.display.say(f"Site {sites.names[client]} did not enrol. {failure.reason}")
                    sites.link.unheard(client)
                    continue
                try:
                    told[client] = Description.model_validate(answer.head.get("site"))
                except ValidationError:
                    raise InputError(
                        f"Site {sites.names[client]} described its data in a way that makes no sense. "
                        "Give all sites this version of flkit."
                    ) from None
        ordered = {name: told[client] for client, name in enumerate(sites.names)}
        data, counts = agree(ordered, self.spec.classes)
        self.display.say(
            f"The sites agree on {len(data['classes'])} classes and inputs of shape {tuple(data['shape'])}."
        )
        return {
            "token": secrets.token_hex(8),
            "sites": sites.names,
            "reading": reading,
            "fingerprints": [site.fingerprint for site in ordered.values()],
            "counts": counts.tolist(),
            "data": data,
        }

    def _train(self, served: Served, sites: Sites, work: Work) -> None:
        everyone = range(len(sites.names))
        fewest = served.attendance.quorum
        self.folder.remove(_DELIVERED)

        def present(round_: int) -> list[int]:
            sites.round = round_
            due = served.attendance(round_)
            return sites.gather(due, min(fewest, len(due)))

        # After a restart they all need a moment, and none should miss a round for that.
        sites.gather(everyone, fewest, self.spec.deadline)
        federation = Checked(
            served.clients, present, sites, len(served.data.classes), np.array(served.agreement["counts"]), served
        )
        work(federation, Observer(federation, len(everyone), lambda: sites.gather(everyone, 1)), None)

    def _deliver(self, served: Served, sites: Sites) -> None:
        """The same command again serves those that were away at the end."""
        again = self.folder.has(_DELIVERED) or not sites.round
        done = self.folder.read_json(_DELIVERED)["clients"] if self.folder.has(_DELIVERED) else []
        owed = set(range(len(sites.names))) - set(done)
        summary = self.folder.result(Run.kind)
        if not owed:
            self.display.say(f"{self.folder.path} had finished, and no site was asked. New data needs another --out.")
        restore_checkpoint(self.folder, served.clients)
        weights = {name: w for name, w in self.folder.read_arrays(MODEL).items() if name in served.initial_weights}
        history = [{key: v for key, v in row.items() if key not in _NOT_FOR_SITES} for row in summary["history"]]
        parcels = {
            client: Payload(
                {"ask": "finish", "summary": summary | {"history": history, "clients": [summary["clients"][client]]}},
                {"weights": weights, "state": served.clients[client].state},
            )
            for client in sites.gather(owed, 0, self.spec.deadline * again)
        }
        done += [client for client, answer in sites(parcels).items() if not answer.failure(client)]
        self.folder.write_json(_DELIVERED, {"clients": sorted(done)})
        if away := [name for client, name in enumerate(sites.names) if client not in done]:
            self.display.say(
                f"The model did not reach {', '.join(away)}. When they can join, run this again with "
                f"--out {self.folder.path}."
            )
