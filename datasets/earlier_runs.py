"""Recognizing the data of a folder that the first release began, so that it keeps its splits and scaling.

That release split all sites of a table jointly, scaled arrays by another rule, and did not take a class such as
"died" for the positive one.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..shared.errors import InputError
from ..shared.storage.run_folder import MANIFEST, SUMMARY, Json, RunFolder
from .dataset import Dataset


@dataclass(frozen=True)
class EarlierData:
    """The fingerprint of a stored folder's data, and what its records say about that data."""

    fingerprint: str
    record: Json

    @property
    def positive(self) -> str | None:
        """The folder's positive class, if it has two classes."""
        classes = self.record.get("classes", [])
        return str(classes[1]) if len(classes) == 2 else None

    def matching(self, data: Dataset) -> Dataset | None:
        """Return `data` as the folder knows it, or None if the folder holds other data."""
        if data.table and "table" in self.record:
            # The columns that were reported as leaks are part of the fingerprint, and their rule has changed since.
            about = data.table.about | {"giveaways": self.record["table"].get("giveaways", {})}
            about.pop("positive", None)  # It only serves to read the classes in the folder's order.
            data = replace(data, table=replace(data.table, about=about))
        elif data.x.dtype == np.int64:  # That release rounded large integers.
            data = replace(data, x=data.x.astype(np.float32))
        return replace(data, earlier_record=self.record) if data.fingerprint == self.fingerprint else None


def earlier_data(out: Path | None) -> list[EarlierData]:
    """List the data sets of the run or study in `out`, unless they were read by today's rules."""
    found = {}
    for folder in _run_folders(out) if out else ():
        with suppress(InputError):  # Whoever opens the folder to use it reports the damage.
            manifest = folder.manifest()
            fingerprint = manifest["identity"].get("data fingerprint")
            # An exploration and a partition describe their data in the summary.
            record = manifest.get("data") or folder.read_json(SUMMARY)
            if isinstance(fingerprint, str) and "scaling" not in record:
                found[fingerprint] = EarlierData(fingerprint, record)
    return list(found.values())


def _run_folders(out: Path) -> Iterator[RunFolder]:
    """Yield the folder `out`, or all runs of the study that it is or belongs to, since those must share their data."""
    for study in (out, out.parent.parent):
        runs = study / "runs"
        if RunFolder(study).has(MANIFEST) and runs.is_dir() and (study == out or runs == out.parent):
            yield from (RunFolder(manifest.parent) for manifest in runs.glob(f"*/{MANIFEST}"))
            return
    if RunFolder(out).has(MANIFEST):
        yield RunFolder(out)
