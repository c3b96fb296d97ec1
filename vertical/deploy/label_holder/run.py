"""The label holder's state in one run: its folder, the rows that all parties share, and the labels to train on."""

import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....datasets.tables.features.encoder import Features
from ....shared.arrays import Rows, sha256
from ....shared.errors import InputError
from ....shared.progress import ProgressDisplay
from ....shared.storage.run_folder import MANIFEST, RUNS, Json, RunFolder, claim, folder_name, without_defaults
from ...data.cohort import MIN_ROWS, Cohort
from ...data.folds import Fold, make_folds
from ...data.warnings import leak_notes, leaking_columns, single_column_scores
from ...inference.saved import MODEL
from ...privacy.ledger import Ledger
from ...privacy.stages import REFIT_EMBEDDING, noised_training_spec
from ...spec import ComparisonSpec
from ...splitnn.trainer import SplitTrainer
from ...splitnn.user_encoders import SOURCE_NOT_RECORDED, UserEncoder
from ...tasks import make_task
from ..local_table import LocalTable
from ..messages import MAX_NUMBERS
from ..result import LabelHolderResult, privacy_text
from ..spec import NOT_FOR_SERVE, VerticalServeSpec
from .labels import read_label_column
from .matching import IdMatch

CHECKPOINT = "checkpoint.safetensors"
# How the rows matched and what the ledger drew, as of the start of the training.
FACTS = "facts.json"
_ROWS = "rows.safetensors"
# An empty file that says that the training with the parties is over.
_TRAINED = "released"

# Options at their defaults are no part of a folder's name, so that adding one to flkit renames no run.
DEFAULT_OPTIONS = VerticalServeSpec.model_construct().model_dump(exclude=NOT_FOR_SERVE)


def received_file(fold: Fold) -> str:
    """Return the name of the file with a finished fold's embeddings and held-out predictions."""
    return f"received-{fold.number}.safetensors"


@dataclass(frozen=True)
class MatchedData:
    """The rows that all tables share, with the settings and folds that follow. `cohort` has their true labels."""

    rows: Rows
    spec: VerticalServeSpec
    cohort: Cohort
    folds: list[Fold]


class LabelHolderRun:
    """The label holder's side of one run.

    The folder is made only when every party has agreed, so a run that never begins leaves nothing behind. It stays
    locked until `stack` is closed.

    Attributes:
        labelled_rows: The table's rows that have an ID and a label.
        labelled_cohort: The columns and labels of those rows, whether or not the parties have them.
        run_id: What parties know the run by. It is random, since the identity has a hash of the true labels.
        notes: Which task was chosen, and warnings about the label holder's own columns.
    """

    def __init__(self, table: LocalTable, spec: VerticalServeSpec, stack: ExitStack) -> None:
        self.table = table
        self.spec = spec
        self._stack = stack
        self._labels = read_label_column(table, spec)
        self.labelled_rows = np.flatnonzero(self._labels.known)
        if len(self.labelled_rows) < MIN_ROWS:
            raise InputError(f"Only {len(self.labelled_rows)} rows have an ID and a label, and a run needs {MIN_ROWS}.")
        cohort = self._cohort(self.labelled_rows)
        self.labelled_cohort = cohort

        self._encoder_weights: str | None = None
        if table.encoder:
            # An encoder that does not work is refused before any party has joined.
            inputs = max(sum(Features.fit(frame).width for frame in cohort.frames.values()), 1)
            table.encoder.check(inputs, REFIT_EMBEDDING)
            self._encoder_weights = table.encoder.weights_digest(inputs, spec.embedding)

        self.options = spec.model_dump(exclude=NOT_FOR_SERVE)
        self.identity = self.options | {
            "parties": sorted(spec.parties),
            "encoder": [table.encoder_digest] if table.encoder else [],
            "name": table.name,
            "data fingerprint": cohort.fingerprint(),
        }
        self.run_id = secrets.token_hex(8)
        self.folder = RunFolder(spec.out or self._default_path())
        self._has_folder = False
        if self.folder.has(MANIFEST):
            self._claim_folder()
        elif self.folder.has(MODEL):
            # Claiming the folder would refuse this too, but only after the parties had joined.
            raise InputError(f"{self.folder.path} is not a run folder, yet holds {MODEL}. Choose another --out.")

        column_scores = single_column_scores(cohort, cohort.columns)
        self.notes = [*filter(None, [self._labels.note]), *leak_notes(column_scores, cohort.task)]
        leaking = leaking_columns(column_scores, cohort.task)
        if leaking and spec.protect and not self.is_trained:
            raise InputError(
                "Gradients would hand the true labels to every party, noise or not, as your own columns give them "
                f'away. Leave those out, with --drop "{",".join(leaking)}".'
            )
        self.ledger = Ledger(spec.ledger) if spec.protect else None

    @property
    def has_begun(self) -> bool:
        """Whether the run's rows are fixed."""
        return self.folder.has(_ROWS)

    @property
    def is_trained(self) -> bool:
        """Whether the training with the parties is over."""
        # A copy of the folder may have lost the empty file.
        return self.folder.has(_TRAINED) or bool(self.folder.summary())

    @property
    def encoders(self) -> dict[str, UserEncoder]:
        """The user's own encoder under the label holder's name, if there is one."""
        return {self.table.name: self.table.encoder} if self.table.encoder else {}

    def stored_rows(self) -> Rows:
        """Return the rows with which the run began."""
        return np.asarray(self.folder.read_arrays(_ROWS)["rows"])

    def rows_in_all_tables(self, matches: dict[str, IdMatch]) -> Rows:
        """Return the labelled rows that every party has, and raise if they are too few."""
        rows = self.labelled_rows[np.all([match.found for match in matches.values()], axis=0)]
        shortest_table = min(len(self.labelled_rows), *(match.party_ids for match in matches.values()))
        if len(rows) >= max(MIN_ROWS, self.spec.min_overlap * shortest_table):
            return rows
        overlaps = "; ".join(
            f"{name} has {match.found.sum():,} of them among its {match.party_ids:,}" for name, match in matches.items()
        )
        cure = f"; a run needs {MIN_ROWS}" if len(rows) < MIN_ROWS else ", or lower --min-overlap if that is right"
        raise InputError(
            f"Only {len(rows):,} of the {len(self.labelled_rows):,} labelled IDs are in every table: {overlaps}. IDs "
            f'are text, so "007" is not "7". Check --id and write the IDs alike everywhere{cure}.'
        )

    def matched_data(self, rows: Rows) -> MatchedData:
        """Return the data, settings and folds of a run on these rows."""
        spec = self.spec.sized(len(rows))
        # A lone last row joins the batch before it.
        largest_batch = min(spec.batch_size or 1, len(rows)) + 1
        if largest_batch * spec.embedding > MAX_NUMBERS:
            raise InputError(
                f"A batch's embeddings may have {MAX_NUMBERS:,} numbers. Lower --batch-size or --embedding."
            )
        return MatchedData(rows, spec, self._cohort(rows), make_folds(spec, np.zeros(len(rows))))

    def training_settings(self, row_count: int) -> ComparisonSpec:
        """Return the settings of the training with the parties, for a run on so many rows."""
        spec = self.spec.sized(row_count)
        return noised_training_spec(spec) if spec.protect else spec

    def begin_training(self, data: MatchedData, matches: dict[str, IdMatch]) -> SplitTrainer:
        """Fix the run's rows and labels, and return a trainer that under protection has only the noised labels."""
        cohort = data.cohort
        labels = cohort.labels
        privacy = None
        if self.ledger:
            ids = self.table.ids[data.rows].tolist()
            draw = self.ledger.draw(cohort.label, ids, cohort.task, labels, data.spec.epsilon, data.spec.bounds)
            labels = draw.labels
            privacy = {
                "epsilon": data.spec.epsilon,
                "total_epsilon": draw.total,
                "drawn": draw.new,
                "changed": draw.changed,
            }

        labels_hash = sha256({"labels": labels})[:16]
        if not self.has_begun:
            self._claim_folder()
            tables = {
                name: {"rows": match.party_ids, "lost": match.party_ids - len(labels)}
                for name, match in matches.items()
            }
            self.folder.write_json(FACTS, {"tables": tables, "privacy": privacy, "labels": labels_hash})
            self.folder.write_arrays(_ROWS, {"rows": data.rows})
        elif self.folder.read_json(FACTS)["labels"] != labels_hash:
            raise InputError(
                f"{self.folder.path} began with another ledger. Give that as --ledger, or choose another --out."
            )
        for line in privacy_text(self.privacy()):
            ProgressDisplay(self.spec.progress).say(line)
        return SplitTrainer(self.training_settings(len(data.rows)), cohort.task, labels, self.encoders)

    def mark_trained(self) -> None:
        self.folder.write(_TRAINED, b"")

    def privacy(self) -> Json | None:
        """Return the run's privacy record with the ledger's present total, since other runs spend ε too."""
        if not self.ledger:
            return None
        at_start: Json = self.folder.read_json(FACTS)["privacy"]
        summary = self.folder.summary()
        recorded = summary["privacy"] if summary else at_start
        total = self.ledger.total(self.table.ids[self.stored_rows()].tolist())
        # A ledger that is not the run's own must not lower the total.
        return at_start | {"total_epsilon": max(recorded["total_epsilon"], total)}

    def remove_working_files(self) -> None:
        """Remove the checkpoint and the parties' embeddings, which a finished run does not need."""
        self.folder.remove(CHECKPOINT, *(path.name for path in self.folder.path.glob("received-*")))

    def _cohort(self, rows: Rows) -> Cohort:
        table = self.table
        if self.spec.protect:
            labels = self._labels
            y = labels.y[rows]
        else:
            # As in a local run, the classes are those of the matched rows.
            labels = read_label_column(table, self.spec, rows)
            y = labels.y
        frames = {table.name: table.frame(rows)} if table.columns else {}
        task = make_task(labels.task, labels.classes)
        return Cohort(table.name, frames, table.label or "", task, y, ids=table.ids[rows])

    def _default_path(self) -> Path:
        """Return the run's folder under runs/, which need not exist yet."""
        name = self.table.name
        if self.table.why_no_digest:
            ProgressDisplay(True).say(f"No stored run is reused or resumed, because {self.table.why_no_digest}.")
            return RUNS / folder_name(name, {"run": self.run_id})
        format_2_folder = RunFolder(RUNS / folder_name(name, self.identity))
        if format_2_folder.has(MANIFEST):
            return format_2_folder.path
        return RUNS / folder_name(name, without_defaults(self.identity, DEFAULT_OPTIONS))

    def _claim_folder(self) -> None:
        """Lock the folder. A new one records the run's ID and order of parties, and an existing one supplies them."""
        if self._has_folder:
            return
        # A saved model must keep predicting even where its encoder's code cannot be compared. Its weights must fit.
        only_predicts = self.spec.predict is not None and bool(self.folder.summary())
        identity = dict(self.identity)
        if self.table.encoder:
            # The untrained weights show a change in a file that the code reads. They may differ between machines, so
            # they count neither in the folder's name nor for predictions.
            identity["encoder weights"] = self._encoder_weights
            if only_predicts:
                identity["encoder weights"] = self.folder.manifest()["identity"].get("encoder weights")

        def migrate(manifest: Json) -> Json:
            """Format 2 knew a user's encoder by the numbers of a trial step, which no digest can be compared with."""
            stored: Json = manifest["identity"]
            if not (stored["encoder"] and self.table.encoder):
                return stored
            if not only_predicts:
                raise InputError(SOURCE_NOT_RECORDED)
            return stored | {"encoder": self.identity["encoder"]}

        claimed = claim(
            self.folder.path,
            kind=LabelHolderResult.kind,
            label="",
            identity=identity,
            details={"spec": self.options, "run": self.run_id},
            defaults=DEFAULT_OPTIONS,
            unverifiable=None if only_predicts else self.table.why_no_digest,
            migrate=migrate,
        )
        manifest = self._stack.enter_context(claimed).manifest()
        # The order gives each party its position in the head, so it must stay as it was when the run began.
        self.spec = self.spec.model_copy(update={"parties": manifest["spec"]["parties"]})
        self.run_id = manifest["run"]
        self._has_folder = True
