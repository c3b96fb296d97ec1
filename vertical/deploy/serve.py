"""`serve`: the label holder. All that needs the parties comes first; the true labels are used once they have left."""

from contextlib import ExitStack

import numpy as np

from ...datasets.tables.words import column_key
from ...shared.errors import DivergedError, FlkitError, InputError
from ...shared.progress import ProgressDisplay
from ...shared.tls.credentials import Credentials
from ...shared.tls.names import SERVER
from ..data.folds import Fold
from ..data.sources import Source, named
from ..inference.prediction import absences
from ..spec import require_free
from .conclusion import conclude
from .exchange import CHECKPOINT, Exchange, received_name
from .forecast import Forecast
from .holding import Holding
from .host import RELEASED, Host
from .hub import DroppedError, Hub, Link
from .plan import SHARED
from .remote import Match, intersect
from .result import Deployment
from .spec import ServeSpec


def serve(table: Source, spec: ServeSpec) -> Deployment:
    credentials = Credentials.load(spec.certs, SERVER)
    ((name, source),) = named(table).items()
    holding = Holding.read(name, source, spec)
    if holding.columns:
        require_free(name, "Name the table as NAME=FILE.")
        if name.lower() in map(str.lower, spec.parties):
            raise InputError(f'Your own table is called "{name}", as is one of --parties. Give it as NAME=FILE.')
    with ExitStack() as stack:
        host = Host(holding, spec, stack)
        forecast = None if spec.predict is None else Forecast(host)
        if host.ledger and host.ledger.empty:
            ProgressDisplay(True).say(
                f"Started a new ledger in {host.ledger.path}. If you have one, stop and give it as --ledger."
            )
        if forecast or not host.released:
            _Meeting(host, forecast).hold(credentials)
            host.folder.write(RELEASED, b"")
        else:
            ProgressDisplay(spec.progress).say(
                "The training is over, so the server does not listen, and no party need join."
            )
        if not (summary := host.folder.summary()):
            conclude(host)
        elif summary["privacy"] != (privacy := host.privacy()):
            host.folder.publish(summary | {"privacy": privacy})
        host.folder.remove(CHECKPOINT, *(path.name for path in host.folder.path.glob("received-*")))
        deployment = Deployment(host.folder.path)
        if spec.report:
            deployment.ensure_report()
        if forecast:
            frame = deployment.predictions = forecast.write()
            made = {"rows": len(frame), "missing": absences(frame), "notes": frame.attrs["notes"]}
            deployment.summary["predictions"] = made | {"output": spec.output}
    return deployment


class _Meeting:
    def __init__(self, host: Host, forecast: Forecast | None) -> None:
        self._host = host
        self._forecast = forecast
        self._display = ProgressDisplay(host.spec.progress)
        self._matches: dict[str, tuple[Link, Match]] = {}

    def hold(self, credentials: Credentials) -> None:
        """Whenever a party drops, wait for it, and then take everyone back to the last finished epoch."""
        spec = self._host.spec
        say = self._display.say
        for note in self._host.notes:
            ProgressDisplay(True).say(f"{note} Gradients would pass on what it tells, noise or not.")
        hub = Hub(spec.parties, spec.deadline, say)
        with hub.listening(spec.listen, credentials):
            say(f"Listening on {spec.listen}.")
            while True:
                try:
                    self._sit(hub.gather())
                    return hub.end()
                except DroppedError as error:
                    say(str(error))
                except DivergedError:
                    hub.end("The training diverged, and needs a lower --lr.")
                    raise
                except FlkitError:
                    hub.end("Its own screen says why.")  # The error may quote the label holder's data.
                    raise

    def _sit(self, links: list[Link]) -> None:
        host = self._host
        # A party's folder is made at its first step, so only a checkpoint proves that it has one.
        trained = host.released
        for link in links:
            link.ask("hello", run=host.run, begun=trained or host.folder.has(CHECKPOINT))
        _wait(links)
        if not trained:
            self._train(links)
        if self._forecast:
            self._forecast.collect(links)

    def _train(self, links: list[Link]) -> None:
        host = self._host
        matches = {link.name: self._match(link) for link in links}
        common = host.common(host.rows() if host.begun else host.shared_rows(matches))
        places = np.searchsorted(host.labelled, common.rows)
        settings = host.stage(common).model_dump(include=SHARED)
        for link in links:
            if (matches[link.name].places[places] < 0).any():
                raise link.dismiss("lacks IDs with which the run began, and must join with the table that it had then")
        self._display.say(f"{len(places):,} labelled rows are in every table.")
        label = column_key(host.holding.label) if host.spec.header else None
        for number, link in enumerate(links, start=len(common.cohort.frames)):
            chosen = matches[link.name].chosen(places)
            link.ask("plan", settings=settings, number=number, protected=host.spec.protect, label=label, chosen=chosen)
        _wait(links)
        trainer = host.trainer(common, matches)
        epochs = settings["epochs"]
        folds = len(common.folds)

        def show(fold: Fold, epoch: int) -> None:
            done = (fold.number - 1) * epochs + epoch
            place = f"fold {fold.number}/{folds}, " * (folds > 1) + f"epoch {epoch}/{epochs}"
            self._display.update(place, done, folds * epochs - done, "")

        with self._display.drawn():
            for fold in common.folds:
                if not host.folder.has(received_name(fold)):
                    Exchange(trainer, common.cohort.frames, host.folder, show).train(links, fold)

    def _match(self, link: Link) -> Match:
        """Only IDs with a label take part, so a party cannot tell one without from one that the server lacks."""
        if link.name not in self._matches or self._matches[link.name][0] is not link:
            ids = self._host.holding.roster.ids
            self._matches[link.name] = link, intersect(link, ids[self._host.labelled].tolist(), len(ids), "train")
        return self._matches[link.name][1]


def _wait(links: list[Link]) -> None:
    for link in links:
        with link.answer():
            pass
