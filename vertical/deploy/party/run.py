"""A feature party's state in one run: what it has agreed to, its encoder in training, and its folder."""

import secrets
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd

from ....datasets.tables.features.encoder import Features
from ....datasets.tables.identifiers import hashes_of
from ....shared import seeds
from ....shared.arrays import Rows, sha256
from ....shared.errors import FlkitError, InputError
from ....shared.progress import ProgressDisplay
from ....shared.storage.run_folder import MANIFEST, RUNS, SUMMARY, Json, RunFolder, claim, folder_name
from ...data.cohort import MIN_ROWS
from ...data.folds import make_folds
from ...data.inputs import as_inputs
from ...data.sources import matching_columns
from ...inference import saved
from ...splitnn.learner import SINGLE_TRAINING
from ...splitnn.networks import EncoderFactory, secret_mlp
from ...splitnn.party import Party
from ...splitnn.trainer import make_encoder_setup, make_party
from ..local_table import LocalTable
from ..messages import MalformedMessageError
from ..plan import TrainingPlan
from ..result import PartyResult
from ..spec import VerticalJoinSpec
from . import consent
from .rebuild_estimate import estimate_rebuild

# The server may be one epoch behind this party, so the last two epochs are kept.
_CHECKPOINTS = ("checkpoint-even.safetensors", "checkpoint-odd.safetensors")
# This file exists from the party's last piece of work until its command ends.
_AWAITING_END = "awaiting-end.json"
_LABEL_COPY_REASON = "it has the name of the server's label"


class PartyRun:
    """One party's side of the server's run `run_id`.

    The folder is made only when training begins, so a run that never does leaves nothing behind. It stays locked until
    `stack` is closed. Its manifest records the terms of the run: the plan, the data, the encoder, the rebuild estimate
    and the seed of the first weights.
    """

    def __init__(self, table: LocalTable, spec: VerticalJoinSpec, run_id: str, stack: ExitStack) -> None:
        self._table = table
        self._spec = spec
        self.run_id = run_id
        self._stack = stack
        self._identity = {"name": spec.name, "server's run": run_id}
        self.folder = RunFolder(spec.out or RUNS / folder_name(spec.name, self._identity))
        self.row_count = 0
        self._terms: Json = {}
        self._agreed: consent.Disclosure | None = None
        self._plan: TrainingPlan | None = None
        self._party: Party | None = None
        self._has_folder = False
        if self.folder.has(MANIFEST):
            self._claim_folder()
            consent.check_rebuild_limit(self.rebuild, spec, "Raise that, or ask the server for a new run.")

    @property
    def plan(self) -> TrainingPlan:
        if not self._plan:
            raise MalformedMessageError("it comes before any plan")
        return self._plan

    @property
    def party(self) -> Party:
        """The encoder and optimizer of the fold in training."""
        if not self._party:
            raise MalformedMessageError("it comes before the training")
        return self._party

    @property
    def rebuild(self) -> dict[str, float]:
        """The R² at which the label holder could rebuild each column."""
        return dict(self._terms["rebuild"])

    @property
    def is_awaiting_end(self) -> bool:
        return self.folder.has(_AWAITING_END)

    def require_folder(self) -> None:
        """Raise unless this party has its part of a run that has already begun."""
        if not self._has_folder:
            raise InputError(
                f"The server's run has begun, and {self.folder.path} does not have this party's part of it. Join from "
                "the folder and with the --out that you had then, or ask the server for a new run, with another --out."
            )

    def ask_consent(self, plan: TrainingPlan, server_ids: int) -> None:
        """Ask the user before any IDs are matched. The matched rows are not known yet, so all rows stand in."""
        all_rows = np.arange(len(self._table.ids))
        if len(all_rows) < MIN_ROWS:
            raise InputError(
                f"Only {len(all_rows)} rows of {self._table.table.name} have an ID, and a run needs {MIN_ROWS}."
            )
        if self._has_folder and self._table.why_no_digest:
            raise InputError(
                f"flkit cannot tell whether {self.folder.path} began with this encoder, because "
                f"{self._table.why_no_digest}. Ask the server for a new run, with another --out."
            )
        for column in self._label_copies(plan):
            ProgressDisplay(True).say(f'Left out "{column}": {_LABEL_COPY_REASON}.')
        if not self._has_folder:
            self._update_terms(plan, all_rows, self._training_frame(plan, all_rows))
        disclosure = consent.Disclosure(plan, self._terms["rows"], self.rebuild)
        consent.ask_to_train(disclosure, server_ids, self._spec)
        self._agreed = disclosure

    def accept_plan(self, plan: TrainingPlan, rows: Rows) -> None:
        """Accept the final plan for the matched rows, provided that the user's consent covers it."""
        if not self._agreed:
            raise MalformedMessageError("it comes before this party's consent")
        frame = self._training_frame(plan, rows)
        self._update_terms(plan, rows, frame)
        disclosure = consent.Disclosure(plan, len(rows), self.rebuild)
        consent.confirm_after_matching(disclosure, self._agreed, self._spec)
        self._agreed = disclosure
        self._plan = plan
        self._frame = frame
        self.row_count = len(rows)

    def begin_fold(self, number: int, finished_epochs: int) -> None:
        """Build the encoder of a fold, and bring it to the last epoch that the server has finished."""
        plan = self.plan
        self._claim_folder()
        self._fold = make_folds(plan.settings, np.zeros(self.row_count))[number - 1]
        self._epoch = finished_epochs
        self._features = Features.fit(self._frame.iloc[self._fold.train])
        inputs = as_inputs(self._features, self._frame)

        seed = self._terms["start"]
        settings = plan.settings.model_copy(update={"seed": seed})
        factory: EncoderFactory | None = self._table.encoder
        if plan.protected and not factory:
            factory = partial(secret_mlp, settings.encoder_sizes, seeds.rng(seed, "encoder", number))
        setup = make_encoder_setup(settings, inputs, self._fold.for_training(settings), plan.position, factory)
        self._encoder = setup.encoder
        self._party = make_party(settings, [[setup]])
        self._party.keep(SINGLE_TRAINING)

        if finished_epochs:
            state = self.folder.read_arrays(_CHECKPOINTS[finished_epochs % 2])
            if state["place"].tolist() != [number, finished_epochs]:
                raise InputError(
                    f"{self.folder.path} has no checkpoint of the server's epoch {finished_epochs}. Start a new run."
                )
            self._party.resume(state)

    def save_epoch(self) -> None:
        """Write a checkpoint of the epoch that has just ended."""
        state = self.party.state()
        self._epoch += 1
        self.folder.write_arrays(_CHECKPOINTS[self._epoch % 2], state | {"place": [self._fold.number, self._epoch]})

    def end_fold(self) -> None:
        """Go back to the fold's best epoch. After the last fold, save that encoder as this party's model."""
        self.party.restore()
        if self._fold.number < self.plan.fold_count:
            return
        settings = self.plan.settings
        model = self._table.party_model(self._features, self._encoder, self._frame, settings.encoder_sizes)
        saved.save_party(model, self._model_folder, self._spec.name, settings.embedding, self.run_id)
        dropped = dict.fromkeys(self._label_copies(self.plan), _LABEL_COPY_REASON) | self._features.dropped
        summary = {"status": "finished", "name": self._spec.name, "dropped": dropped}
        summary |= {key: self._terms[key] for key in ("rows", "plan", "rebuild")}
        self.folder.write_json(SUMMARY, summary)
        self.start_awaiting_end()

    def load_model(self) -> saved.PartyModel:
        return saved.load_party(self._model_folder, self._spec.name, self.run_id, self._table.encoder)

    def start_awaiting_end(self) -> None:
        """Record that the server may finish without this party from now on, so a restarted `join` need not wait."""
        self.folder.write_json(_AWAITING_END, {"run": self.run_id, "command": _command(self._table, self._spec)})

    def stop_awaiting_end(self) -> None:
        self.folder.remove(_AWAITING_END)

    def finish(self, *, confirmed: bool) -> PartyResult:
        """Return the result. Unless the server has confirmed the end, the checkpoints stay, as it may yet need them."""
        if not self.folder.summary():
            raise FlkitError(
                f"The server's run ended without this join, so {self.folder.path} has no result. Look in the folder of "
                "the join that took part."
            )
        result = PartyResult(self.folder.path)
        if confirmed:
            self.folder.remove(*_CHECKPOINTS)
        if self._spec.report:
            result.write_report()
        self.stop_awaiting_end()
        return result

    @property
    def _model_folder(self) -> RunFolder:
        return RunFolder(self.folder.path / saved.MODEL)

    def _label_copies(self, plan: TrainingPlan) -> list[str]:
        """Return this party's columns that have the name of the server's label."""
        return matching_columns(self._table.columns, [plan.label]) if self._table.header else []

    def _training_frame(self, plan: TrainingPlan, rows: Rows) -> pd.DataFrame:
        copies = self._label_copies(plan)
        frame = self._table.frame(rows).drop(columns=copies)
        if frame.columns.empty:
            raise InputError(
                f'{self._table.table.name} has only "{copies[0]}", and {_LABEL_COPY_REASON}. Add columns to learn from.'
            )
        return frame

    def _update_terms(self, plan: TrainingPlan, rows: Rows, frame: pd.DataFrame) -> None:
        """Work out the terms for this plan and these rows. Once training has begun, they must not change."""
        table = self._table
        frame_with_ids = frame.assign(**{table.id_column: table.ids[rows]})
        terms = {
            "plan": plan.to_json(),
            "rows": len(rows),
            "columns": list(frame.columns),
            "data": sha256({"rows": hashes_of(frame_with_ids)})[:16],
            "encoder": table.encoder_digest,
        }
        if all(self._terms.get(key) == value for key, value in terms.items()):
            return
        if self._has_folder:
            raise InputError(
                f"The table, options, encoder or server's plan are not those with which {self.folder.path} began. Join "
                "as you did then, or ask the server for a new run, with another --out."
            )
        # A server that knew the first weights could repeat the training, and solve for the columns.
        seed = _secret_seed() if plan.protected else plan.settings.seed
        self._terms = terms | {"rebuild": estimate_rebuild(plan, frame, table.encoder), "start": seed}

    def _claim_folder(self) -> None:
        """Lock the folder. A new one records the terms, and an existing one supplies them."""
        if self._has_folder:
            return
        claimed = claim(
            self.folder.path,
            kind=PartyResult.kind,
            label="",
            identity=self._identity,
            details={"terms": self._terms},
            also_writes=[saved.MODEL],
        )
        self._terms = self._stack.enter_context(claimed).manifest()["terms"]
        self._has_folder = True


def find_run_awaiting_end(table: LocalTable, spec: VerticalJoinSpec) -> str | None:
    """Return the ID of a run in which this very command was stopped after its work was done, if there is one."""
    paths = [spec.out] if spec.out else sorted(RUNS.glob(f"{spec.name}-????????"))
    for folder in map(RunFolder, paths):
        if folder.has(_AWAITING_END):
            record = folder.read_json(_AWAITING_END)
            if record["command"] == _command(table, spec):
                return str(record["run"])
    return None


def _command(table: LocalTable, spec: VerticalJoinSpec) -> Json:
    """Return this `join` command's server, table hash and options, by which a restart recognizes its run."""
    content = sha256({"rows": hashes_of(table.table.frame)})[:16]
    return {"server": spec.server, "table": content, "options": spec.model_dump(mode="json")}


def _secret_seed() -> int:
    return secrets.randbits(63)
