"""Joint prediction: parties send embeddings of the IDs that they have, and only the label holder sees the outcome."""

import secrets

import numpy as np
import pandas as pd
import torch

from ....datasets.tables.features.encoder import Features
from ....shared.arrays import Rows
from ....shared.errors import InputError
from ....shared.storage.run_folder import MANIFEST, RUNS, SUMMARY, RunFolder, identity_changes
from ....shared.storage.spreadsheets import check_output, write_table
from ...inference import saved
from ...inference.prediction import missing_id_notes, prediction_header, prediction_table
from ...privacy.stages import embeddings_frame
from ..result import LabelHolderResult
from .matching import IdMatcher
from .remote_party import RemoteParty
from .run import DEFAULT_OPTIONS, LabelHolderRun
from .sessions import PartySession, wait_for_replies


class JointPrediction:
    """The predictions that one `serve --predict` asks for.

    Creating it checks the table to predict and the output file, so a mistake shows before any party sends anything.
    """

    def __init__(self, run: LabelHolderRun) -> None:
        self._run = run
        table = run.table
        spec = run.spec
        if not spec.out and not run.folder.has(MANIFEST):
            _refuse_if_finished_run_differs(run)

        classes = run.labelled_cohort.task.classes
        own_model = None
        if run.folder.summary():
            model = saved.load(run.folder.path, spec.encoder)
            classes = model.task.classes
            own_model = model.parties[table.name] if table.columns else None
        elif table.columns:
            # There is no model yet, so preprocessing fitted on all labelled rows stands in for it.
            frame = run.labelled_cohort.frames[table.name]
            own_model = table.party_model(Features.fit(frame), torch.nn.Identity(), frame, ())
        new_rows = table.read_new_rows(spec.predict, own_model, ignore_checks=spec.ignore_checks)
        if own_model:
            own_model.features.transform(new_rows.frame)
        check_output(spec.output or "", [table.source, spec.predict], prediction_header(table.id_column, classes))

        self._index = new_rows.index
        self._matcher = IdMatcher(self._index.ids.tolist(), "predict", len(self._index.ids))
        # By this a party knows a proposal that it has already agreed to.
        self._request_id = secrets.token_hex(8)
        # For each party: its inputs to the saved model, and the rows to predict that they belong to.
        self._inputs: dict[str, tuple[pd.DataFrame, Rows]] = {}

    def collect_embeddings(self, sessions: list[PartySession]) -> None:
        """Ask for the parties' consent, match the IDs to predict, and fetch the embeddings of those that match."""
        ids = self._index.ids
        for session in sessions:
            session.request("propose prediction", ids=len(ids), request=self._request_id)
        wait_for_replies(sessions)
        matches = [self._matcher.match(session) for session in sessions]
        if not any(match.found.any() for match in matches):
            raise InputError(
                f'No party has any ID of {self._index.name}, such as "{ids[0][:40]}". IDs are text, so "007" is not '
                '"7". Write them alike, or have the parties join with these patients\' rows as --predict.'
            )
        for session, match in zip(sessions, matches, strict=True):
            rows = np.flatnonzero(match.found)
            session.request("choose rows", chosen=match.chosen_bits(rows))
            session.wait()
            party = RemoteParty(session, self._run.spec.embedding)
            embeddings = party.fetch_embeddings("predict", np.arange(len(rows)))
            self._inputs[session.name] = (embeddings_frame(embeddings.numpy()), rows)

    def write(self) -> pd.DataFrame:
        """Write one prediction for each ID to the output file, in the order of the table, and return them."""
        table = self._run.table
        spec = self._run.spec
        notes = missing_id_notes([self._index])
        model = saved.load(self._run.folder.path, spec.encoder)
        if table.columns:
            own_model = model.parties[table.name]
            new_rows = table.read_new_rows(spec.predict, own_model, ignore_checks=spec.ignore_checks)
            self._inputs[table.name] = (new_rows.frame.take(new_rows.usable), new_rows.usable)
            notes += new_rows.notes
        by_id = prediction_table(model, self._inputs, self._index.ids.rename(table.id_column))
        predictions = by_id.take(np.argsort(self._index.row_by_id.to_numpy())).reset_index(drop=True)
        predictions.attrs["notes"] = notes
        write_table(predictions, spec.output or "")
        return predictions


def _refuse_if_finished_run_differs(run: LabelHolderRun) -> None:
    """Raise if the table has a finished run with other options, since the user means that run and no new training."""
    differences = {}
    for summary_path in sorted(RUNS.glob(f"*/{SUMMARY}")):
        folder = RunFolder(summary_path.parent)
        manifest = folder.read_json(MANIFEST) if folder.has(MANIFEST) else {}
        if manifest.get("kind") == LabelHolderResult.kind and manifest["identity"]["name"] == run.table.name:
            changes = identity_changes(manifest["identity"], run.identity, DEFAULT_OPTIONS)
            if "data fingerprint" in changes:
                changes["data fingerprint"] = "the table's labelled rows or its columns differ"
            differences[folder.path] = list(changes.values())
    if differences:
        closest = min(differences, key=lambda path: len(differences[path]))
        how = "; ".join(differences[closest]) or "not in its usual folder"
        raise InputError(
            f"{closest} is a finished run of {run.table.name}, but {how}. To predict with it, give the table and "
            f"options that it had, and --out {closest}. To train anew, give a new --out."
        )
