"""The label holder's ledger: its secret key, the noised labels that it has drawn, and the ε that they have spent.

Noise that is drawn anew averages away, so a patient's noised label is drawn once and kept, even if the true one is
corrected later.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from platformdirs import user_data_path

from ...datasets.tables.words import column_key, folded
from ...shared.arrays import Array
from ...shared.errors import InputError
from ...shared.options import expanded
from ...shared.storage.run_folder import Json, RunFolder
from ...shared.tasks.task import Task
from .response import randomized_response

_KEY = "key"
_KEY_BYTES = 32
_INDEX = "ledger.json"
_LOCK_SECONDS = 600
# A column counts as another one under the same name if more of its labels have changed than this share of all labels,
# or than this share of those that shuffling would change.
_MAX_CHANGED = 0.1
_MAX_SHARE_OF_CHANCE = 0.2


@dataclass(frozen=True)
class NoisedLabels:
    """The noised labels of a run's patients.

    Attributes:
        new: The number of patients whose label was noised for the first time.
        changed: The number of patients whose true label has changed since it was noised.
        total: The most ε that any of these patients has spent, in all runs.
    """

    labels: Array
    new: int
    changed: int
    total: float


@dataclass(frozen=True)
class _StoredDraw:
    """All noised labels of one label column under one setting.

    Attributes:
        setting: The column's name, ε, and its classes or bounds.
        rows: By patient hash, the "noised" label and a "mark", which is a keyed hash of the true one.
    """

    setting: Json
    rows: pd.DataFrame

    def find(self, patients: Array) -> Array:
        """Return each patient's row, or -1."""
        return self.rows.index.get_indexer(pd.Index(patients))

    def count_changed(self, patients: Array, marks: Array) -> int:
        """Return how many of these patients had another true label when theirs was noised."""
        positions = self.find(patients)
        differs = self.rows["mark"].to_numpy()[positions] != marks
        return int((differs & (positions >= 0)).sum())


class Ledger:
    """Keeps each patient's noised labels across runs, under a keyed hash of the patient's ID.

    By default it lies in the user's data folder, since run folders get shared and caches get emptied.
    """

    def __init__(self, folder: Path | None) -> None:
        self.path = folder or expanded(os.environ.get("FLKIT_LEDGER") or user_data_path("flkit") / "ledger")
        self._files = RunFolder(self.path)
        self._make_private_folder()
        with self._locked():
            if not self._files.has(_KEY):
                self._files.write(_KEY, secrets.token_bytes(_KEY_BYTES))
            self._key = self._files.read(_KEY)
            self._check_key_and_index()

    @property
    def empty(self) -> bool:
        return not self._files.read_json(_INDEX)["draws"]

    def draw(
        self,
        column: str,
        ids: list[str],
        task: Task,
        labels: Array,
        epsilon: float,
        bounds: tuple[float, float] | None,
    ) -> NoisedLabels:
        """Return these patients' noised labels, and draw those that are new. All are on disk before this returns."""
        setting = {
            "column": column_key(column),
            "epsilon": epsilon,
            "classes": [folded(name) for name in task.classes],
            "bounds": list(bounds) if bounds else None,
        }
        patients = self._hash("patient", ids)
        marks = self._hash("label", (f"{label:.9g} {id_}" for label, id_ in zip(labels.tolist(), ids, strict=True)))
        with self._locked():
            draws = self._read_draws()
            number = _choose_draw(draws, setting, patients, marks, labels)
            # The top 53 bits of a keyed hash make a uniform number, which is the same whenever it is asked for.
            uniform = (self._hash(f"luck {number} {json.dumps(setting)}", ids) >> np.uint64(11)) / 2**53
            noised = randomized_response(task, labels, epsilon, bounds, uniform)
            rows = pd.DataFrame({"mark": marks, "noised": noised}, pd.Index(patients, name="patient"))
            is_new = np.ones(len(ids), bool)
            changed = 0
            if number < len(draws):
                earlier = draws[number]
                positions = earlier.find(patients)
                is_new = positions < 0
                changed = earlier.count_changed(patients, marks)
                noised = np.where(is_new, noised, earlier.rows["noised"].to_numpy()[positions])
                rows = pd.concat([earlier.rows, rows[is_new]])
            if is_new.any():
                arrays = {name: values.to_numpy() for name, values in rows.reset_index().items()}
                self._files.write_arrays(_draw_file(number), arrays)
                settings = [draw.setting for draw in draws]
                self._write_index([*settings[:number], setting, *settings[number + 1 :]])
        return NoisedLabels(noised, int(is_new.sum()), changed, self.total(ids))

    def total(self, ids: list[str]) -> float:
        """Return the most ε that any of these patients has spent, in all runs."""
        patients = pd.Index(self._hash("patient", ids))
        with self._locked():
            spent = sum(draw.setting["epsilon"] * patients.isin(draw.rows.index) for draw in self._read_draws())
        return round(float(np.max(spent)), 9)

    @property
    def _key_digest(self) -> str:
        return hashlib.sha256(self._key).hexdigest()[:16]

    def _locked(self) -> AbstractContextManager[None]:
        return self._files.locked(seconds=_LOCK_SECONDS)

    def _make_private_folder(self) -> None:
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            has_files = any(not file.name.startswith(".") for file in self.path.iterdir())
            if has_files and not self._files.has(_KEY):
                raise InputError(
                    f"{self.path} holds files but no ledger's {_KEY}. Restore it, or give another --ledger."
                )
            self.path.chmod(0o700)
        except OSError as error:
            raise InputError(
                f"Cannot keep the ledger in {self.path}: {error.strerror}. Give --ledger a folder."
            ) from None

    def _check_key_and_index(self) -> None:
        """Start the index of a new ledger, and refuse a damaged one, in which all labels would be drawn again."""
        damaged_key = InputError(f"{self.path / _KEY} is damaged. Restore it from a backup.")
        if len(self._key) != _KEY_BYTES:
            raise damaged_key
        if not self._files.has(_INDEX):
            if self._files.has(_draw_file(0)):
                raise InputError(f"{self.path} has draws but no {_INDEX}. Restore it from a backup.")
            self._write_index([])
        if self._files.read_json(_INDEX).get("key", self._key_digest) != self._key_digest:
            raise damaged_key

    def _read_draws(self) -> list[_StoredDraw]:
        return [
            _StoredDraw(setting, pd.DataFrame(self._files.read_arrays(_draw_file(number))).set_index("patient"))
            for number, setting in enumerate(self._files.read_json(_INDEX)["draws"])
        ]

    def _hash(self, purpose: str, texts: Iterable[str]) -> Array:
        """Return a 64-bit hash of each text, under a key that is derived for this purpose."""
        key = hashlib.blake2b(purpose.encode(), key=self._key).digest()
        digests = (hashlib.blake2b(text.encode(), key=key, digest_size=8).digest() for text in texts)
        return np.frombuffer(b"".join(digests), "<u8")

    def _write_index(self, settings: list[Json]) -> None:
        self._files.write_json(_INDEX, {"draws": settings, "key": self._key_digest})
        for file in self.path.iterdir():
            file.chmod(0o600)


def _choose_draw(draws: list[_StoredDraw], setting: Json, patients: Array, marks: Array, labels: Array) -> int:
    """Return the number of the draw of these labels that covers most of the patients, or that of a new draw."""
    coverage = {}
    for number, draw in enumerate(draws):
        is_covered = draw.find(patients) >= 0
        if draw.setting == setting and _is_same_column(labels[is_covered], draw.count_changed(patients, marks)):
            coverage[number] = int(is_covered.sum())
    return max(coverage, key=lambda number: coverage[number], default=len(draws))


def _is_same_column(labels: Array, changed: int) -> bool:
    """Return whether labels of which so many have changed are still those that were noised before.

    Two unrelated rare outcomes agree on most patients too, so the agreement is also held against chance.
    """
    class_shares = np.unique(labels, return_counts=True)[1] / len(labels)
    changed_by_chance = 1 - (class_shares**2).sum()
    return bool(changed <= min(_MAX_CHANGED, _MAX_SHARE_OF_CHANCE * changed_by_chance) * len(labels))


def _draw_file(number: int) -> str:
    return f"draw-{number + 1}.safetensors"
