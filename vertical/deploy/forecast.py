"""Joint prediction: parties send embeddings of the IDs that they have, and only the label holder sees the outcome."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ...datasets.tables.features.encoder import Features
from ...shared.arrays import Rows
from ...shared.errors import InputError
from ...shared.storage.run_folder import MANIFEST, SUMMARY, RunFolder
from ...shared.storage.spreadsheets import check_output, write_table
from ..inference import saved
from ..inference.prediction import header_of, nameless, table_of
from ..inference.recognition import unseen_notes
from ..privacy.stages import as_columns
from .host import Host
from .hub import Link
from .remote import Remote, intersect
from .result import Deployment


class Forecast:
    def __init__(self, host: Host) -> None:
        """All that can be refused without the parties is, before they send anything."""
        self._host = host
        self._held = dict[str, tuple[pd.DataFrame, Rows]]()
        holding = host.holding
        spec = host.spec
        classes = host.whole.target.classes
        member = None
        if not spec.out and not host.folder.has(MANIFEST):
            _require_first(host)
        if host.folder.summary():
            model = saved.load(host.folder.path, spec.encoder)
            classes = model.target.classes
            member = model.members[holding.name] if holding.columns else None
        elif holding.columns:  # All labelled rows stand in for those that will match.
            frame = host.whole.frames[holding.name]
            member = holding.member(Features.fit(frame), torch.nn.Identity(), frame, ())
        self._roster, frame, _ = holding.to_predict(spec.predict, member)
        if member:
            member.features.transform(frame)
        check_output(spec.output or "", [holding.source, spec.predict], header_of(holding.id_column, classes))

    def collect(self, links: list[Link]) -> None:
        ids = self._roster.ids.tolist()
        matches = [intersect(link, ids, len(ids), "predict") for link in links]
        if not any((match.places >= 0).any() for match in matches):
            raise InputError(
                f'No party has any ID of {self._roster.name}, such as "{ids[0][:40]}". IDs are text, so "007" is not '
                '"7". Write them alike, or have the parties join with these patients\' rows as --predict.'
            )
        for link, match in zip(links, matches, strict=True):
            rows = np.flatnonzero(match.places >= 0)
            remote = Remote(link, self._host.spec.embedding)
            remote.ask("pick", chosen=match.chosen(rows))
            remote.wait()
            self._held[link.name] = as_columns(remote.fetch("predict", np.arange(len(rows))).numpy()), rows

    def write(self) -> pd.DataFrame:
        """A row for each ID, in the order of the table."""
        holding = self._host.holding
        spec = self._host.spec
        notes = nameless([self._roster])
        model = saved.load(self._host.folder.path, spec.encoder)
        if holding.columns:
            _, frame, rows = holding.to_predict(spec.predict, member := model.members[holding.name])
            self._held[holding.name] = frame.take(rows), rows
            notes += unseen_notes(member.features, frame)
        frame = table_of(model, self._held, self._roster.ids.rename(holding.id_column))
        frame = frame.take(np.argsort(self._roster.places.to_numpy())).reset_index(drop=True)
        frame.attrs["notes"] = notes
        write_table(frame, spec.output or "")
        return frame


def _require_first(host: Host) -> None:
    """Whoever asks for predictions from a table that has a finished run means that run, and no new training."""
    others = {}
    for folder in (RunFolder(path.parent) for path in sorted(Path("runs").glob(f"*/{SUMMARY}"))):
        manifest = folder.read_json(MANIFEST) if folder.has(MANIFEST) else {}
        if manifest.get("kind") == Deployment.kind and (there := manifest["identity"])["name"] == host.holding.name:
            others[folder.path] = [
                "the table's labelled rows or its columns differ"
                if key == "data fingerprint"
                else f"{key} is {there.get(key)} there and {here} here"
                for key, here in json.loads(json.dumps(host.identity)).items()
                if there.get(key) != here
            ]
    for path, changes in sorted(others.items(), key=lambda other: len(other[1])):
        raise InputError(
            f"{path} is a finished run of {host.holding.name}, but {'; '.join(changes) or 'not in its usual folder'}. "
            f"To predict with it, give the table and options that it had, and --out {path}. "
            "To train anew, give a new --out."
        )
