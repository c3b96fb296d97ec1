"""The label holder's secret key, the noised labels that it has drawn, and the ε that they have spent.

Noise that is drawn anew averages away, so a patient's answer is drawn once and kept, even if the label is corrected.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from platformdirs import user_data_path

from ...datasets.tables.words import column_key, folded
from ...shared.arrays import Array
from ...shared.errors import InputError
from ...shared.options import expanded
from ...shared.storage.run_folder import Json, RunFolder
from ..target import Target
from .response import respond

_KEY = "key"
_INDEX = "ledger.json"
_PATIENCE = 600  # Seconds that another run may hold it.
# With more changed, it is another column under the same name: a share of the labels, and of what chance would change.
_MOST_CHANGED = 0.1
_MOST_OF_CHANCE = 0.2


@dataclass(frozen=True)
class Draw:
    """`new` patients had no answer yet. `total` is the most ε that any of these patients has spent, in all runs."""

    labels: Array
    new: int
    changed: int
    total: float


class Ledger:
    """Patients stand in it as keyed hashes. Its place is no run folder and no cache, which get shared or emptied."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder or expanded(os.environ.get("FLKIT_LEDGER") or user_data_path("flkit") / "ledger")
        self._files = RunFolder(self.path)
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            if not self._files.has(_KEY) and any(not file.name.startswith(".") for file in self.path.iterdir()):
                raise InputError(
                    f"{self.path} holds files but no ledger's {_KEY}. Restore it, or give another --ledger."
                )
            self.path.chmod(0o700)
        except OSError as error:
            raise InputError(
                f"Cannot keep the ledger in {self.path}: {error.strerror}. Give --ledger a folder."
            ) from None
        self._locked = partial(self._files.locked, seconds=_PATIENCE)
        with self._locked():
            if not self._files.has(_KEY):
                self._files.write(_KEY, secrets.token_bytes(32))
            self._key = self._files.read(_KEY)
            if len(self._key) == 32 and not self._files.has(_INDEX):
                if self._files.has(_name(0)):
                    raise InputError(f"{self.path} has draws but no {_INDEX}. Restore it from a backup.")
                self._write_index([])
            # With another key no patient would be recognised, and all would be drawn again.
            if len(self._key) != 32 or self._files.read_json(_INDEX).get("key", self._mark) != self._mark:
                raise InputError(f"{self.path / _KEY} is damaged. Restore it from a backup.")

    def draw(
        self,
        column: str,
        ids: list[str],
        target: Target,
        labels: Array,
        epsilon: float,
        bounds: tuple[float, float] | None,
    ) -> Draw:
        """These patients' noised labels, which are on disk before anyone can have seen one."""
        about = {"column": column_key(column), "epsilon": epsilon, "classes": list(map(folded, target.classes))}
        about["bounds"] = bounds and list(bounds)
        patients = self._hashed("patient", ids)
        marks = self._hashed("label", (f"{label:.9g} {id_}" for label, id_ in zip(labels.tolist(), ids, strict=True)))
        with self._locked():
            entries, stored = self._read()
            places = [one.index.get_indexer(pd.Index(patients)) for one in stored]
            changes = [
                (one["mark"].to_numpy()[at] != marks) & (at >= 0) for one, at in zip(stored, places, strict=True)
            ]
            fitting = (n for n, e in enumerate(entries) if e == about and _alike(labels[places[n] >= 0], changes[n]))
            number = max(fitting, key=lambda n: int((places[n] >= 0).sum()), default=len(entries))
            luck = (self._hashed(f"luck {number} {json.dumps(about)}", ids) >> np.uint64(11)) / 2**53
            noised = respond(target, labels, epsilon, bounds, luck)
            rows = pd.DataFrame({"mark": marks, "noised": noised}, pd.Index(patients, name="patient"))
            new = np.ones(len(ids), bool)
            changed = 0
            if number < len(entries):
                new = places[number] < 0
                changed = int(changes[number].sum())
                noised = np.where(new, noised, stored[number]["noised"].to_numpy()[places[number]])
                rows = pd.concat([stored[number], rows[new]])
            if new.any():
                self._files.write_arrays(_name(number), {n: one.to_numpy() for n, one in rows.reset_index().items()})
                self._write_index([*entries[:number], about, *entries[number + 1 :]])
        return Draw(noised, int(new.sum()), changed, self.total(ids))

    def total(self, ids: list[str]) -> float:
        """The most ε that any of these patients has spent, in all runs."""
        patients = pd.Index(self._hashed("patient", ids))
        with self._locked():
            spent = sum(entry["epsilon"] * patients.isin(one.index) for entry, one in zip(*self._read(), strict=True))
        return round(float(np.max(spent)), 9)

    @property
    def empty(self) -> bool:
        return not self._files.read_json(_INDEX)["draws"]

    @property
    def _mark(self) -> str:
        return hashlib.sha256(self._key).hexdigest()[:16]

    def _read(self) -> tuple[list[Json], list[pd.DataFrame]]:
        entries = self._files.read_json(_INDEX)["draws"]
        return entries, [
            pd.DataFrame(self._files.read_arrays(_name(n))).set_index("patient") for n in range(len(entries))
        ]

    def _hashed(self, purpose: str, words: Iterable[str]) -> Array:
        key = hashlib.blake2b(purpose.encode(), key=self._key).digest()
        return np.frombuffer(
            b"".join(hashlib.blake2b(w.encode(), key=key, digest_size=8).digest() for w in words), "<u8"
        )

    def _write_index(self, draws: list[Json]) -> None:
        self._files.write_json(_INDEX, {"draws": draws, "key": self._mark})
        for file in self.path.iterdir():
            file.chmod(0o600)


def _alike(labels: Array, changes: Array) -> bool:
    """Two unrelated rare outcomes agree on most patients too, so agreement is also held against chance."""
    chance = 1 - ((np.unique(labels, return_counts=True)[1] / len(labels)) ** 2).sum()
    return bool(changes.sum() <= min(_MOST_CHANGED, _MOST_OF_CHANCE * chance) * len(labels))


def _name(number: int) -> str:
    return f"draw-{number + 1}.safetensors"
