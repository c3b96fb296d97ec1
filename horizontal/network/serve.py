"""`serve`: agree with the sites on their data, run the round loop over them, and hand each the model."""

import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Context, RecordDict
from flwr.serverapp import Grid
from pydantic import ValidationError

from ...datasets.agreement import agree
from ...datasets.holdings import Description
from ...shared.arrays import nbytes
from ...shared.errors import FlkitError, InputError
from ...shared.network.credentials import Credentials
from ...shared.network.names import SERVER, Address
from ...shared.progress import Display
from ...shared.records import MANIFEST, Json, RunFolder, folder_name
from .. import models
from ..architectures import BY_DATA
from ..checkpoints import restore_checkpoint
from ..engines import Work
from ..engines.grid import Post, server_app
from ..engines.hush import hushed
from ..engines.observer import Observer
from ..engines.wire import Parcel
from ..result import MODEL, Run
from ..runner import carry_out
from .gate import listening
from .link import Link, LinkGrid
from .served import Served
from .sites import Checked, Sites
from .spec import READING, ServeSpec

_DELIVERED = "delivered.json"


def serve(spec: ServeSpec) -> Run:
    credentials = Credentials.load(spec.certs, SERVER)
    if spec.model not in BY_DATA:
        models.find_factory(spec.model or "")
    named = spec.model_dump(exclude={"rounds", *spec.unused()})
    spec = spec.model_copy(update={"out": spec.out or Path("runs") / folder_name("served", named)})
    server = _Server(spec, RunFolder(spec.out or Path()), Display(spec.progress))
    with hushed():
        link = Link()
        with listening(link, spec.sites, Address.parse(spec.listen), credentials):
            server_app(lambda grid: server.run(link, grid))(LinkGrid(link), Context(0, 0, {}, RecordDict(), {}))
    return Run(server.folder.path, factory=spec.model if callable(spec.model) else None)


@dataclass(frozen=True)
class _Server:
    spec: ServeSpec
    folder: RunFolder
    display: Display

    def run(self, link: Link, grid: Grid) -> None:
        sites = Sites(self.spec.sites, link, Post(grid, link.client_nodes, self.spec.deadline), self.display.say)
        agreement = self._earlier()
        self.display.say(f"Listening on {self.spec.listen}.")
        try:
            served = Served.of(self.spec, agreement or self._enrol(sites))
            sites.setups = served.setups()
            link.most_bytes = 2 * nbytes(served.shared_weights) + 8 * len(served.data.classes) ** 2 + 2**20
            carry_out(served, "", engine=lambda experiment, plan, work: self._train(served, sites, work))
        except FlkitError as error:
            # Where a finished or stopped run is refused, its sites can wait for the right command.
            if not agreement or not isinstance(error, InputError):
                sites({client: Parcel({"ask": "stop", "reason": str(error)}) for client in link.ready()})
            raise
        self._deliver(served, sites)

    def _earlier(self) -> Json | None:
        with self.folder.locked():
            if not self.folder.has(MANIFEST):
                return None
            agreement: Json = self.folder.manifest(Run.kind).get("agreement", {})
        if agreement.get("sites") != self.spec.sites:
            raise InputError(f"{self.folder.path} holds another run, not one of these sites. Choose another --out.")
        return agreement

    def _enrol(self, sites: Sites) -> Json:
        reading = {name: getattr(self.spec, name) for name in READING if name in self.spec.model_fields_set}
        told: dict[int, Description] = {}
        while missing := set(range(len(sites.names))) - told.keys():
            there = sites.gather(missing, 1)
            for client, answer in sites({c: Parcel({"ask": "describe", "reading": reading}) for c in there}).items():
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
        everyone, fewest = range(len(sites.names)), served.spec.fewest_updates
        self.folder.remove(_DELIVERED)

        def present(round_: int) -> list[int]:
            sites.round, due = round_, served.attendance(round_)
            return sites.gather(due, min(fewest, len(due)))

        # After a restart they all need a moment, and none should miss a round for that.
        sites.gather(everyone, fewest, self.spec.deadline)
        federation = Checked(served.clients, present, sites, np.array(served.agreement["counts"]))
        work(federation, Observer(federation, len(everyone), lambda: sites.gather(everyone, 1)), None)

    def _deliver(self, served: Served, sites: Sites) -> None:
        """The same command again serves those that were away at the end."""
        again = self.folder.has(_DELIVERED) or not sites.round
        done = self.folder.read_json(_DELIVERED)["clients"] if self.folder.has(_DELIVERED) else []
        owed, summary = set(range(len(sites.names))) - set(done), self.folder.result(Run.kind)
        restore_checkpoint(self.folder, served.clients)
        weights = {name: w for name, w in self.folder.read_arrays(MODEL).items() if name in served.shared_weights}
        history = [{key: v for key, v in row.items() if key != "failures"} for row in summary["history"]]
        parcels = {
            client: Parcel(
                {"ask": "finish", "summary": summary | {"history": history, "clients": [summary["clients"][client]]}},
                {"weights": weights, "memory": served.clients[client].memory},
            )
            for client in sites.gather(owed, 0, self.spec.deadline * again)
        }
        done += [client for client, answer in sites(parcels).items() if not answer.failure(client)]
        self.folder.write_json(_DELIVERED, {"clients": sorted(done)})
        if away := [name for client, name in enumerate(sites.names) if client not in done]:
            self.display.say(f"The model did not reach {', '.join(away)}. Run this command again when they can join.")
