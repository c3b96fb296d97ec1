"""The order of the label holder's work with the parties: consent, ID matching, training, and prediction."""

import numpy as np

from ....datasets.tables.words import column_key
from ....shared.errors import DivergedError, FlkitError
from ....shared.progress import ProgressDisplay
from ....shared.tls.credentials import Credentials
from ...data.folds import Fold
from ...splitnn.trainer import SplitTrainer
from ..plan import TrainingPlan
from .matching import IdMatch, IdMatcher
from .prediction import JointPrediction
from .run import CHECKPOINT, LabelHolderRun, MatchedData, received_file
from .sessions import PartyDroppedError, PartyServer, PartySession, wait_for_replies
from .training import FoldTrainer


class Coordinator:
    """Leads the parties through whatever is left of the training, and then through any joint prediction."""

    def __init__(self, run: LabelHolderRun, prediction: JointPrediction | None) -> None:
        self._run = run
        self._prediction = prediction
        self._display = ProgressDisplay(run.spec.progress)
        # Only labelled IDs take part, padded to the table's size, so a party cannot tell which rows have a label.
        self._matcher = IdMatcher(run.table.ids[run.labelled_rows].tolist(), "train", len(run.table.ids))

    def work_with_parties(self, credentials: Credentials) -> None:
        """Listen until the work is done. After a party drops out, all go back to the last finished epoch."""
        run = self._run
        for note in run.notes:
            ProgressDisplay(True).say(f"{note} Gradients would pass on what it tells, noise or not.")
        server = PartyServer(run.spec.parties, run.spec.deadline, self._display.say)
        with server.listening(run.spec.listen, credentials):
            self._display.say(f"Listening on {run.spec.listen}.")
            while True:
                try:
                    self._do_remaining_work(server.wait_for_all())
                    break
                except PartyDroppedError as error:
                    self._display.say(str(error))
                except DivergedError:
                    server.end_run(run.run_id, "The training diverged, and needs a lower --lr.")
                    raise
                except FlkitError:
                    # The error's text is not passed on, as it may quote the label holder's data.
                    server.end_run(run.run_id, "Its own screen says why.")
                    raise
            server.end_run(run.run_id)

    def _do_remaining_work(self, sessions: list[PartySession]) -> None:
        run = self._run
        # A party's folder is made at its first step, so only a checkpoint proves that it has one.
        parties_have_folders = run.is_trained or run.folder.has(CHECKPOINT)
        for session in sessions:
            session.request("hello", run=run.run_id, begun=parties_have_folders)
        wait_for_replies(sessions)
        if not run.is_trained:
            self._propose_training(sessions)
            matches = {session.name: self._matcher.match(session) for session in sessions}
            data = run.matched_data(run.stored_rows() if run.has_begun else run.rows_in_all_tables(matches))
            self._send_final_plans(sessions, matches, data)
            self._train_folds(sessions, run.begin_training(data, matches), data)
            run.mark_trained()
        if self._prediction:
            self._prediction.collect_embeddings(sessions)

    def _propose_training(self, sessions: list[PartySession]) -> None:
        """Have every party agree before any IDs are matched. Until they are, the plan assumes that all will match."""
        run = self._run
        id_count = len(run.table.ids)
        row_count = len(run.stored_rows()) if run.has_begun else id_count
        for session in sessions:
            session.request("propose training", ids=id_count, **self._plan(session, row_count).to_message_parts())
        wait_for_replies(sessions)

    def _send_final_plans(self, sessions: list[PartySession], matches: dict[str, IdMatch], data: MatchedData) -> None:
        """Tell each party which of its rows are in the run, and the plan for that number of rows."""
        among_labelled = np.searchsorted(self._run.labelled_rows, data.rows)
        for session in sessions:
            if not matches[session.name].found[among_labelled].all():
                raise session.dismiss(
                    "lacks IDs with which the run began, and must join with the table that it had then"
                )
        self._display.say(f"{len(data.rows):,} labelled rows are in every table.")
        for session in sessions:
            chosen = matches[session.name].chosen_bits(among_labelled)
            session.request("plan", chosen=chosen, **self._plan(session, len(data.rows)).to_message_parts())
        wait_for_replies(sessions)

    def _plan(self, session: PartySession, row_count: int) -> TrainingPlan:
        run = self._run
        first_position = 1 if run.table.columns else 0
        return TrainingPlan(
            run.training_settings(row_count),
            position=first_position + run.spec.parties.index(session.name),
            protected=run.spec.protect,
            label=column_key(run.table.label) if run.spec.header else "",
        )

    def _train_folds(self, sessions: list[PartySession], trainer: SplitTrainer, data: MatchedData) -> None:
        epochs = trainer.spec.epochs or 1
        fold_count = len(data.folds)

        def show_progress(fold: Fold, epoch: int) -> None:
            done = (fold.number - 1) * epochs + epoch
            place = f"epoch {epoch}/{epochs}"
            if fold_count > 1:
                place = f"fold {fold.number}/{fold_count}, {place}"
            self._display.update(place, done, fold_count * epochs - done, "")

        fold_trainer = FoldTrainer(trainer, data.cohort.frames, self._run.folder, show_progress)
        with self._display.drawn():
            for fold in data.folds:
                if not self._run.folder.has(received_file(fold)):
                    fold_trainer.train(sessions, fold)
