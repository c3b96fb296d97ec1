"""The run folder: JSON and safetensors files, each written atomically, by one command at a time."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..errors import FlkitError, InputError, describe
from .formats import FORMAT, array_bytes, damaged, json_bytes, load_arrays, load_json
from .formats import Json as Json

MANIFEST = "run.json"
SUMMARY = "summary.json"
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
        self._replace({name: content})

    def publish(self, summary: Json, arrays: Mapping[str, Mapping[Any, Any]] | None = None) -> None:
        """Replace the result. The summary goes first and comes back last, so it never stands beside another's model."""
        files = {name: array_bytes(tree) for name, tree in (arrays or {}).items()}
        self._replace(files | {SUMMARY: json_bytes(summary)}, "report.html", "report.md", *[SUMMARY] * bool(files))

    def remove(self, *names: str) -> None:
        for name in filter(self.has, names):
            with self._writing(name) as path:
                path.unlink(missing_ok=True)

    def read(self, name: str) -> bytes:
        with self._reading(name) as path:
            return path.read_bytes()

    def write_json(self, name: str, value: Json) -> None:
        self.write(name, json_bytes(value))

    def read_json(self, name: str) -> Json:
        with self._reading(name) as path:
            return load_json(path)

    def write_arrays(self, name: str, tree: Mapping[Any, Any]) -> None:
        self.write(name, array_bytes(tree))

    def read_arrays(self, name: str) -> dict[str, Any]:
        with self._reading(name) as path:
            return load_arrays(path)

    def manifest(self, kind: str | None = None) -> Json:
        """What the run is, once it is known to be of this `kind`."""
        if not self.has(MANIFEST):
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}. Restore that, or name another.")
        manifest = self.read_json(MANIFEST)
        if not isinstance(manifest.get("format"), int) or "identity" not in manifest:
            raise InputError(f"{self.path / MANIFEST} was not written by flkit, or is damaged. Choose another folder.")
        if kind not in (None, manifest["kind"]):
            raise InputError(f"{self.path} holds a {manifest['kind']} run, not a {kind} one. Choose another folder.")
        return manifest

    def summary(self) -> Json | None:
        """The summary, if the run has finished."""
        summary = self.read_json(SUMMARY) if self.has(SUMMARY) else {"status": "unfinished"}
        return summary if summary["status"] == "finished" else None

    def result(self, kind: str) -> Json:
        """The summary of a run that must have finished."""
        self.manifest(kind)
        if summary := self.summary():
            return summary
        raise InputError(
            f"The run in {self.path} has no result. Wait for its command, or run that again to resume it or to see why."
        )

    @contextmanager
    def locked(self, name: str = ".lock", seconds: float = 1) -> Iterator[None]:
        """The usual wait is for the workers of a killed command, which hold the lock for a moment."""
        lock = FileLock(self.path / name)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=seconds)
        except Timeout:
            raise InputError(f"Another command is using {self.path}. Wait for it, or use another folder.") from None
        except OSError as error:
            raise InputError(
                f"Cannot write in {self.path}: {error.strerror}. Mend that, or use another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def _replace(self, files: Mapping[str, bytes], *stale: str) -> None:
        """Nothing is touched until all `files` are written, so a full disk loses nothing."""
        drafts = {name: (self.path / name).with_name(f".{Path(name).name}.part") for name in files}
        try:
            for name, content in files.items():
                with self._writing(name) as path:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with drafts[name].open("wb") as file:
                        file.write(content)
                        file.flush()
                        os.fsync(file.fileno())
            self.remove(*stale)
            for name in files:
                with self._writing(name) as path:
                    drafts[name].replace(path)
        except FlkitError:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()
            raise

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except OSError as error:
            raise FlkitError(f"Cannot write {self.path / name}: {error.strerror}. Mend that and run again.") from error

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except InputError:
            raise
        except (OSError, ValueError, TypeError, SafetensorError) as error:
            raise damaged(self.path / name, getattr(error, "strerror", None) or describe(error)) from None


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
