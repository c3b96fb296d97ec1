"""The run folder: JSON and safetensors files, each written atomically, by one command at a time."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock, Timeout
from safetensors import SafetensorError

from .arrays import flatten, unflatten
from .errors import FlkitError, InputError, describe

Json = dict[str, Any]

FORMAT = 2
MANIFEST, SUMMARY = "run.json", "summary.json"
_PACKAGES = ("flkit-federated", "torch", "numpy", "flwr", "scikit-learn")
_OURS = re.compile(
    r"(summary|timing)\.json|report(\.html|\.md)?|records|(checkpoint|model|personal|samples)\.safetensors"
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def has(self, name: str) -> bool:
        return os.path.exists(self.path / name)  # noqa: PTH110 (never raises)

    def write(self, name: str, content: bytes) -> None:
        target = self.path / name
        draft = target.with_name(f".{target.name}.part")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            raise FlkitError(f"Cannot write {target}: {error.strerror}. Mend that and run again to resume.") from error

    def remove(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def read(self, name: str) -> bytes:
        with self._reading(name) as path:
            return path.read_bytes()

    def write_json(self, name: str, value: Json) -> None:
        self.write(name, json.dumps(value, indent=1, allow_nan=False).encode())

    def read_json(self, name: str) -> Json:
        with self._reading(name) as path:
            return dict(json.loads(path.read_bytes()))

    def write_arrays(self, name: str, tree: Mapping[Any, Any]) -> None:
        self.write(name, safetensors.numpy.save(flatten(tree)))

    def read_arrays(self, name: str) -> dict[str, Any]:
        with self._reading(name) as path:
            return unflatten(safetensors.numpy.load_file(path))

    def manifest(self, kind: str | None = None) -> Json:
        """What the run is, once it is known to be of this `kind` and of a format that this release reads."""
        if not self.has(MANIFEST):
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}.")
        manifest = self.read_json(MANIFEST)
        if not isinstance(manifest.get("format"), int) or "identity" not in manifest:
            raise InputError(f"{self.path / MANIFEST} was not written by flkit. Choose another folder.")
        if manifest["format"] > FORMAT:
            raise InputError(f"{self.path} was written by a newer flkit (format {manifest['format']}). Upgrade flkit.")
        if kind not in (None, manifest["kind"]):
            raise InputError(f"{self.path} holds a {manifest['kind']} run, not a {kind} one. Choose another folder.")
        return manifest

    def summary(self) -> Json | None:
        """The summary, if the run has finished."""
        summary = self.read_json(SUMMARY) if self.has(SUMMARY) else {}
        return summary if summary.get("status") == "finished" else None

    def result(self, kind: str) -> Json:
        """The summary of a run that must have finished."""
        self.manifest(kind)
        if summary := self.summary():
            return summary
        raise InputError(f"The run in {self.path} has no result. Run its command again to resume it, or to see why.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)  # The workers of a killed command hold it for a moment.
        except Timeout:
            raise InputError(f"Another command is using {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as a folder: {error.strerror}. Choose another --out.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, TypeError, SafetensorError) as error:
            raise InputError(
                f"{self.path / name} is missing or damaged ({describe(error)}). Restore it, or choose another --out."
            ) from None


def record_name(number: int) -> str:
    """The file of one round or fold."""
    return f"records/{number:04}.json"


def folder_name(label: str, identity: Json, digits: int = 8) -> str:
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_.]+', '-', label).lstrip('.')[:100]}-{digest[:digits]}"


@contextmanager
def claim(out: Path | None, *, kind: str, label: str, identity: Json, details: Json) -> Iterator[RunFolder]:
    """Lock the folder of the run that `identity` defines, and start it with `details` if it is new."""
    identity = json.loads(json.dumps(identity))
    folder = RunFolder(out or Path("runs") / folder_name(label, identity))
    with folder.locked():
        if folder.has(MANIFEST):
            _require_same(folder, folder.manifest(kind), identity)
        elif clashes := sorted(entry.name for entry in folder.path.iterdir() if _OURS.fullmatch(entry.name)):
            raise InputError(f"{folder.path} is not a run folder, yet holds {clashes[0]}. Choose another --out.")
        else:
            versions = {name: version(name) for name in _PACKAGES}
            manifest = {"format": FORMAT, "kind": kind, "versions": versions, "identity": identity}
            folder.write_json(MANIFEST, manifest | details)
        yield RunFolder(folder.path.absolute())


def _require_same(folder: RunFolder, manifest: Json, here: Json) -> None:
    there = manifest["identity"]
    changes = [
        f"{key} is {there.get(key, 'not set')} there and {here.get(key, 'not set')} here"
        for key in here | there
        if json.dumps(there.get(key)) != json.dumps(here.get(key))
    ]
    if changes and manifest["format"] < FORMAT:
        raise InputError(f"{folder.path} is from an older flkit: it opens, but cannot go on. Choose another --out.")
    if changes:
        raise InputError(f"{folder.path} holds another run: {'; '.join(changes)}. Choose another --out.")
