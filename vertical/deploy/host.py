"""The label holder's part in one run: its folder, the rows that all parties share, and the labels to train on."""

import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...datasets.tables.features.encoder import Features
from ...shared.arrays import Rows, sha256
from ...shared.errors import InputError
from ...shared.progress import ProgressDisplay
from ...shared.storage.run_folder import MANIFEST, Json, RunFolder, claim, folder_name
from ..data.cohort import FEWEST_ROWS, Cohort
from ..data.folds import Fold, make_folds
from ..data.warnings import giveaways, leaks, single_columns
from ..inference.saved import MODEL
from ..privacy.ledger import Ledger
from ..privacy.stages import WIDE, first_stage
from ..spec import Settings
from ..splitnn.networks import OwnEncoder
from ..splitnn.trainer import Trainer
from ..target import Target
from .holding import Holding
from .outcomes import read_outcomes
from .remote import Match
from .result import Deployment, privacy_text
from .spec import NOT_FOR_SERVE, ServeSpec
from .wire import MOST_NUMBERS

FACTS = "facts.json"
_ROWS = "rows.safetensors"
RELEASED = "released"  # The parties have been told that the training is over.


@dataclass(frozen=True)
class Common:
    """What follows from the matched rows, which are places in the roster. `cohort` has the true labels."""

    rows: Rows
    spec: ServeSpec
    cohort: Cohort
    folds: list[Fold]


class Host:
    """The folder is made once every party has agreed, so that a run which never begins leaves nothing in the way."""

    def __init__(self, holding: Holding, spec: ServeSpec, stack: ExitStack) -> None:
        self.holding = holding
        self.spec = spec
        self._stack = stack
        self._say = ProgressDisplay(spec.progress).say
        self._labels = read_outcomes(holding, spec)
        self.labelled = np.flatnonzero(self._labels.known)
        if len(self.labelled) < FEWEST_ROWS:
            raise InputError(f"Only {len(self.labelled)} rows have an ID and a label, and a run needs {FEWEST_ROWS}.")
        cohort = self.whole = self._cohort(self.labelled)
        marks = [
            holding.encoder.fingerprint(_width(cohort), width) for width in (spec.embedding, WIDE) if holding.encoder
        ]
        self.options = spec.model_dump(exclude=NOT_FOR_SERVE)
        rest = {"parties": sorted(spec.parties), "encoder": marks, "name": holding.name}
        self.identity = self.options | rest | {"data fingerprint": cohort.fingerprint()}
        self.folder = RunFolder(spec.out or Path("runs") / folder_name(holding.name, self.identity))
        # Parties are told this, and never the identity, which is a hash of the true labels.
        self.run = secrets.token_hex(8)
        self._claimed = False
        if self.folder.has(MANIFEST):
            self._claim()
        elif self.folder.has(MODEL):
            raise InputError(f"{self.folder.path} is not a run folder, yet holds {MODEL}. Choose another --out.")
        alone = single_columns(cohort, cohort.columns)
        self.notes = leaks(alone, cohort.target)
        if spec.protect and not self.released and (given := giveaways(alone, cohort.target)):
            raise InputError(
                "Gradients would hand the true labels to every party, noise or not, as your own columns give them "
                f'away. Leave those out, with --drop "{",".join(given)}".'
            )
        self.ledger = Ledger(spec.ledger) if spec.protect else None

    @property
    def released(self) -> bool:
        """A copy of the folder may have lost the empty file."""
        return self.folder.has(RELEASED) or bool(self.folder.summary())

    @property
    def begun(self) -> bool:
        return self.folder.has(_ROWS)

    def rows(self) -> Rows:
        return np.asarray(self.folder.read_arrays(_ROWS)["rows"])

    def shared_rows(self, matches: dict[str, Match]) -> Rows:
        """The labelled rows that every party has."""
        rows = self.labelled[np.all([match.places >= 0 for match in matches.values()], axis=0)]
        shortest = min(len(self.labelled), *(match.offered for match in matches.values()))
        if len(rows) < max(FEWEST_ROWS, self.spec.min_overlap * shortest):
            each = "; ".join(
                f"{name} has {(m.places >= 0).sum():,} of them among its {m.offered:,}" for name, m in matches.items()
            )
            cure = (
                f"; a run needs {FEWEST_ROWS}"
                if len(rows) < FEWEST_ROWS
                else ", or lower --min-overlap if that is right"
            )
            raise InputError(
                f"Only {len(rows):,} of the {len(self.labelled):,} labelled IDs are in every table: {each}. IDs are "
                f'text, so "007" is not "7". Check --id and write the IDs alike everywhere{cure}.'
            )
        return rows

    def common(self, rows: Rows) -> Common:
        spec = self.spec.sized(len(rows))
        if (min(spec.batch_size or 1, len(rows)) + 1) * spec.embedding > MOST_NUMBERS:
            raise InputError(
                f"A batch's embeddings may have {MOST_NUMBERS:,} numbers. Lower --batch-size or --embedding."
            )
        return Common(rows, spec, self._cohort(rows), make_folds(spec, np.zeros(len(rows))))

    def trainer(self, common: Common, matches: dict[str, Match]) -> Trainer:
        """Begin the run, if it has not begun, and give the training that parties see. It has only noised labels."""
        cohort = common.cohort
        spec = common.spec
        labels = common.cohort.labels
        tables = {name: {"rows": match.offered, "lost": match.offered - len(labels)} for name, match in matches.items()}
        facts: Json = {"tables": tables, "privacy": None}
        if self.ledger:
            ids = self.holding.roster.ids[common.rows].tolist()
            draw = self.ledger.draw(cohort.label, ids, cohort.target, labels, spec.epsilon, spec.bounds)
            labels = draw.labels
            counts = {"drawn": draw.new, "changed": draw.changed}
            facts["privacy"] = {"epsilon": spec.epsilon, "total_epsilon": draw.total} | counts
        facts["labels"] = sha256({"labels": labels})[:16]
        if not self.begun:
            self._claim()
            self.folder.write_json(FACTS, facts)
            self.folder.write_arrays(_ROWS, {"rows": common.rows})
        elif self.folder.read_json(FACTS)["labels"] != facts["labels"]:
            raise InputError(
                f"{self.folder.path} began with another ledger. Give that as --ledger, or choose another --out."
            )
        for line in privacy_text(self.privacy()):
            self._say(line)
        return Trainer(self.stage(common), cohort.target, labels, self.encoders)

    def privacy(self) -> Json | None:
        """With today's total, as other runs spend too. A ledger that is not the run's own cannot lower it."""
        if not self.ledger:
            return None
        began: Json = self.folder.read_json(FACTS)["privacy"]
        known = (self.folder.summary() or {}).get("privacy", began)["total_epsilon"]
        return began | {"total_epsilon": max(known, self.ledger.total(self.holding.roster.ids[self.rows()].tolist()))}

    def stage(self, common: Common) -> Settings:
        return first_stage(common.spec) if self.spec.protect else common.spec

    @property
    def encoders(self) -> dict[str, OwnEncoder]:
        return {self.holding.name: self.holding.encoder} if self.holding.encoder else {}

    def _cohort(self, rows: Rows) -> Cohort:
        holding = self.holding
        labels = self._labels
        y = self._labels.y[rows]
        if not self.spec.protect:  # As in a local run, the classes are those of the matched rows.
            y = (labels := read_outcomes(holding, self.spec, rows)).y
        frames = {holding.name: holding.frame(rows)} if holding.columns else {}
        target = Target(labels.task, labels.classes)
        return Cohort(holding.name, frames, holding.label or "", target, y, ids=holding.roster.ids[rows])

    def _claim(self) -> None:
        if not self._claimed:
            details = {"spec": self.options, "run": self.run}
            opening = claim(self.folder.path, kind=Deployment.kind, label="", identity=self.identity, details=details)
            manifest = self._stack.enter_context(opening).manifest()
            # The parties keep the order with which the run began, as it gives each its place in the head.
            self.spec = self.spec.model_copy(update={"parties": manifest["spec"]["parties"]})
            self.run = manifest["run"]
            self._claimed = True


def _width(cohort: Cohort) -> int:
    return max(sum(Features.fit(frame).width for frame in cohort.frames.values()), 1)
