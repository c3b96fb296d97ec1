"""A feature party's part in one run: what it agreed to, its encoder in training, and its own folder."""

import secrets
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from ...datasets.tables.features.encoder import Features
from ...datasets.tables.identifiers import hashes_of
from ...shared import seeds
from ...shared.arrays import Rows, sha256
from ...shared.errors import InputError
from ...shared.progress import ProgressDisplay
from ...shared.storage.run_folder import MANIFEST, SUMMARY, Json, RunFolder, claim, folder_name
from ..data.folds import make_folds
from ..data.inputs import as_inputs
from ..data.sources import among
from ..inference import saved
from ..splitnn.learner import ONE
from ..splitnn.networks import Factory, secret_mlp
from ..splitnn.party import Party
from ..splitnn.trainer import make_part, make_party
from .holding import Holding
from .plan import Plan, consent, consent_to_predict, estimate, require_within
from .result import Share
from .spec import JoinSpec
from .wire import MalformedError

# The server may be an epoch behind, so the last two are kept.
_CHECKPOINTS = ("checkpoint-even.safetensors", "checkpoint-odd.safetensors")
_COPY = "it has the name of the server's label"


class Seat:
    """The folder is made once training begins, so that a run which never does leaves nothing in the way."""

    def __init__(self, holding: Holding, spec: JoinSpec, run: str, stack: ExitStack) -> None:
        self._holding = holding
        self._spec = spec
        self.run = run
        self._stack = stack
        self._identity = {"name": spec.name, "server's run": run}
        self.folder = RunFolder(spec.out or Path("runs") / folder_name(spec.name, self._identity))
        self._terms: Json = {}
        self._plan: Plan | None = None
        self._party: Party | None = None
        self._claimed = False
        self.rows = 0
        self._offered = set[str]()  # The IDs whose prediction the party has agreed to.
        if self.folder.has(MANIFEST):
            self._claim()
            require_within(self._terms["rebuild"], spec, "Raise that, or ask the server for a new run.")

    @property
    def plan(self) -> Plan:
        if not self._plan:
            raise MalformedError("it comes before any plan")
        return self._plan

    @property
    def party(self) -> Party:
        if not self._party:
            raise MalformedError("it comes before the training")
        return self._party

    def reopen(self) -> None:
        if not self._claimed:
            raise InputError(
                f"The server's run has begun, and {self.folder.path} does not have this party's part of it. Join from "
                "the folder and with the --out that you had then, or ask the server for a new run, with another --out."
            )

    def agree(self, plan: Plan, rows: Rows) -> None:
        holding = self._holding
        copies = among(self._holding.columns, [plan.label] * self._holding.header)
        frame = holding.frame(rows).drop(columns=copies)
        self._left_out = dict.fromkeys(copies, _COPY)
        if frame.columns.empty:
            raise InputError(f'{holding.table.name} has only "{copies[0]}", and {_COPY}. Add columns to learn from.')
        content = sha256({"rows": hashes_of(frame.assign(**{holding.id_column: holding.roster.ids[rows]}))})[:16]
        mark = holding.encoder and holding.encoder.fingerprint(
            max(Features.fit(frame).width, 1), plan.settings.embedding
        )
        terms = {
            "plan": plan.to_json(),
            "rows": len(rows),
            "columns": list(frame.columns),
            "data": content,
            "encoder": mark,
        }
        if self._claimed and terms != {name: self._terms[name] for name in terms}:
            raise InputError(
                f"The table, the options or the server's plan are not those with which {self.folder.path} began. Join "
                "as you did then, or ask the server for a new run, with another --out."
            )
        if terms != {name: self._terms.get(name) for name in terms}:
            for column in copies:
                ProgressDisplay(True).say(f'Left out "{column}": {_COPY}.')
            found = estimate(plan, frame, holding.encoder)
            consent(plan, len(rows), found, self._spec, ProgressDisplay(True).say)
            # A server that knew the first weights could repeat the training, and solve for the columns.
            self._terms = terms | {"rebuild": found, "start": _secret() if plan.protected else plan.settings.seed}
        self._plan = plan
        self._frame = frame
        self.rows = len(rows)

    def agree_to_predict(self, ids: set[str]) -> None:
        if not ids <= self._offered:
            consent_to_predict(len(ids), self._terms["rebuild"], self._spec, ProgressDisplay(True).say)
            self._offered = ids

    def begin(self, number: int, epoch: int) -> None:
        settings = self.plan.settings
        start = self._terms["start"]
        self._claim()
        self._fold = make_folds(settings, np.zeros(self.rows))[number - 1]
        self._epoch = epoch
        self._features = Features.fit(self._frame.iloc[self._fold.train])
        inputs = as_inputs(self._features, self._frame)
        own = settings.model_copy(update={"seed": start})
        encoder: Factory | None = self._holding.encoder
        if self.plan.protected and not encoder:
            encoder = partial(secret_mlp, settings.encoder_sizes, seeds.rng(start, "encoder", number))
        part = make_part(own, inputs, self._fold.stopping(settings), self.plan.number, encoder)
        self._party = make_party(own, [[part]])
        self._encoder = part.encoder
        self._party.keep(ONE)
        if epoch:
            state = self.folder.read_arrays(_CHECKPOINTS[epoch % 2])
            if state["place"].tolist() != [number, epoch]:
                raise InputError(
                    f"{self.folder.path} has no checkpoint of the server's epoch {epoch}. Start a new run."
                )
            self._party.resume(state)

    def commit(self) -> None:
        state = self.party.state()
        self._epoch = self._epoch + 1
        self.folder.write_arrays(_CHECKPOINTS[self._epoch % 2], state | {"place": [self._fold.number, self._epoch]})

    def restore(self) -> None:
        """The last fold's encoder is the one to keep."""
        settings = self.plan.settings
        self.party.restore()
        if self._fold.number == self.plan.trainings:
            member = self._holding.member(self._features, self._encoder, self._frame, settings.encoder_sizes)
            saved.save_member(member, self._model, self._spec.name, settings.embedding, self.run)
            kept = {name: self._terms[name] for name in ("rows", "plan", "rebuild")}
            dropped = self._left_out | self._features.dropped
            summary = {"status": "finished", "name": self._spec.name, "dropped": dropped} | kept
            self.folder.write_json(SUMMARY, summary)

    def member(self) -> saved.Member:
        return saved.load_member(self._model, self._spec.name, self.run, self._holding.encoder)

    def leave(self) -> Share:
        share = Share(self.folder.path)
        self.folder.remove(*_CHECKPOINTS)
        if self._spec.report:
            share.write_report()
        return share

    @property
    def _model(self) -> RunFolder:
        return RunFolder(self.folder.path / saved.MODEL)

    def _claim(self) -> None:
        if self._claimed:
            return
        if not self.folder.has(MANIFEST) and self.folder.has(saved.MODEL):
            raise InputError(f"{self.folder.path} is not a run folder, yet holds {saved.MODEL}. Choose another --out.")
        opening = claim(
            self.folder.path, kind=Share.kind, label="", identity=self._identity, details={"terms": self._terms}
        )
        self._terms = self._stack.enter_context(opening).manifest()["terms"]
        self._claimed = True


def unreleased(spec: JoinSpec) -> str:
    """A note for a party that missed the end of a run, which it cannot tell from a server that will come back."""
    for path in [spec.out] if spec.out else sorted(Path("runs").glob(f"{spec.name}-{'?' * 8}")):
        if RunFolder(path).has(SUMMARY) and any(map(RunFolder(path).has, _CHECKPOINTS)):
            return (
                f" {path} has this party's trained encoder, but the end of that run never arrived. If the server has "
                "finished it, nothing is lost and you can stop this command: it listens again only to predict."
            )
    return ""


def _secret() -> int:
    return secrets.randbits(63)
