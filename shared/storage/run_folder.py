"""The run folder: JSON and safetensors files, each written atomically, by one command at a time."""

import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from ..errors import FlkitError, InputError, describe, escape_controls
from .formats import FORMAT, OLDEST_FORMAT, array_bytes, damaged, json_bytes, load_arrays, load_json
from .formats import Json as Json

RUNS = Path("runs")
MANIFEST = "run.json"
SUMMARY = "summary.json"
_PACKAGES = ("flkit-federated", "torch", "numpy", "flwr", "scikit-learn")
_HASH = re.compile(r'[0-9a-f]{16}"')  # At the end of a JSON string, so that a long number is not taken for one.
_RUN_FILES = re.compile(
    r"(summary|timing)\.json|report(\.html|\.md)?|records|(checkpoint|model|personal|samples)\.safetensors"
)


@dataclass(frozen=True)
class RunFolder:
    """A folder of stored files. Reading checks each file, and writing replaces it atomically."""

    path: Path

    def has(self, name: str) -> bool:
        return os.path.exists(self.path / name)  # noqa: PTH110 (never raises)

    def write(self, name: str, content: bytes) -> None:
        self._replace({name: content})

    def publish(self, summary: Json, arrays: Mapping[str, Mapping[Any, Any]] | None = None) -> None:
        """Store a result, its summary and its array files by name, in place of any earlier result and its report."""
        files = {name: array_bytes(tree) for name, tree in (arrays or {}).items()}
        stale = ["report.html", "report.md"]
        if files:
            # The summary is removed first and written last, so that a crash never leaves it beside another model.
            stale.append(SUMMARY)
        self._replace(files | {SUMMARY: json_bytes(summary)}, *stale)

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
        """Return the content of run.json, which says what the run is. A run of another `kind` is refused."""
        if not self.has(MANIFEST):
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}. Restore that, or name another.")
        manifest = self.read_json(MANIFEST)
        if not isinstance(manifest.get("format"), int) or "identity" not in manifest:
            raise InputError(f"{self.path / MANIFEST} was not written by flkit, or is damaged. Choose another folder.")
        if manifest["format"] < OLDEST_FORMAT:
            raise InputError(f"{self.path} has format {manifest['format']}, which is too old to open. Run it again.")
        if kind not in (None, manifest["kind"]):
            raise InputError(f"{self.path} holds a {manifest['kind']} run, not a {kind} one. Choose another folder.")
        return manifest

    def summary(self) -> Json | None:
        """Return the summary if the run has finished, and None otherwise."""
        if not self.has(SUMMARY):
            return None
        summary = self.read_json(SUMMARY)
        return summary if summary["status"] == "finished" else None

    def result(self, kind: str) -> Json:
        """Return the summary of a finished run of this `kind`, or raise an error that says why there is none."""
        self.manifest(kind)
        if summary := self.summary():
            return summary
        raise InputError(
            f"The run in {self.path} has no result. Wait for its command, or run that again to resume it or to see why."
        )

    @contextmanager
    def locked(self, name: str = ".lock", seconds: float = 1) -> Iterator[None]:
        """Keep other commands out of the folder, which is created if necessary.

        The default wait is for the workers of a killed command, which hold the lock for a moment.
        """
        lock = FileLock(self.path / name)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=seconds)
        except Timeout:
            raise InputError(f"Another command is using {self.path}. Wait for it, or use another folder.") from None
        except OSError as error:
            raise _unwritable(self.path, error) from None
        try:
            yield
        finally:
            lock.release()

    def _replace(self, files: Mapping[str, bytes], *stale: str) -> None:
        """Write `files` and remove `stale`. Drafts of all files are written first, so a full disk loses nothing."""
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
        """Yield a file's path, and turn a failure to write it into a message."""
        try:
            yield self.path / name
        except OSError as error:
            raise FlkitError(f"Cannot write {self.path / name}: {error.strerror}. Fix that and run again.") from error

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Yield a file's path, and turn a failure to read it into a message."""
        try:
            yield self.path / name
        except InputError:
            raise
        except (OSError, ValueError, TypeError, SafetensorError) as error:
            raise damaged(self.path / name, getattr(error, "strerror", None) or describe(error)) from None


def record_name(number: int) -> str:
    """Return the name of the file that records one round or fold."""
    return f"records/{number:04}.json"


def folder_name(label: str, identity: Json, digits: int = 8) -> str:
    """Return a name that any file system takes: the label, and a hash of the identity with its keys in order."""
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    safe_label = re.sub(r"[^A-Za-z0-9_.]+", "-", label).lstrip(".")
    return f"{safe_label[:100]}-{digest[:digits]}"


def identity_changes(there: Json, here: Json, defaults: Json | None = None) -> dict[str, str]:
    """Return a clause such as "lr is 0.1 there and 0.2 here" for each key in which two identities differ.

    A key that one side lacks has its value from `defaults`, since that run was stored before the option existed.
    """
    there = json.loads(json.dumps((defaults or {}) | there))
    here = json.loads(json.dumps((defaults or {}) | here))
    return {
        key: _describe_change(key, there.get(key, "not set"), here.get(key, "not set"))
        for key in here | there
        # The text is compared because the order within an option can matter, as that of a vertical run's parties does.
        if json.dumps(there.get(key)) != json.dumps(here.get(key))
    }


def _describe_change(key: str, there: Any, here: Any) -> str:
    """Quote both values, unless one holds a hash, which tells a reader nothing."""
    if _HASH.search(json.dumps([there, here])):
        return f"{key} changed"
    return f"{key} is {there} there and {here} here"


def without_defaults(identity: Json, defaults: Json) -> Json:
    """Return the part of an identity that the user chose, which adding an option to flkit does not change."""
    identity = json.loads(json.dumps(identity))
    changed = identity_changes(defaults, identity)
    return {key: value for key, value in identity.items() if key not in defaults or key in changed}


def notify(line: str) -> None:
    """Tell the user, on stderr, something that bears on a stored run. It is shown even where progress is not."""
    print(escape_controls(line), file=sys.stderr)


def announce_stored_result(folder: RunFolder) -> None:
    """Tell the user, on stderr, that a result was not computed now."""
    notify(f"Returning the stored result of this run from {folder.path}. To run it again, give a new --out.")


@contextmanager
def claim(
    out: Path | None,
    *,
    kind: str,
    label: str,
    identity: Json,
    details: Json,
    defaults: Json | None = None,
    unverifiable: str | None = None,
    migrate: Callable[[Json], Json] | None = None,
    former_name: str | None = None,
    also_writes: Collection[str] = (),
) -> Iterator[RunFolder]:
    """Lock the folder of a run, after making sure that it is new or belongs to this very run.

    Args:
        out: The folder that the user named. By default it lies under runs/ and is named after the identity.
        kind: The kind of run, such as "horizontal".
        label: The start of the default folder's name.
        identity: Everything that the result depends on.
        details: What else a new folder's manifest holds.
        defaults: The default values of keys in `identity`. A key at its default is no part of the folder's name, and
            matches a folder that lacks it. So adding an option changes nothing for runs that do not use it.
        unverifiable: Why this run cannot be shown to be the same as any other, if so. It then gets a new folder.
        migrate: Given the manifest of a format-2 folder, returns that run's identity in today's terms.
        former_name: The default name that this run's folder had in format 2, if that differs from today's.
        also_writes: Further names that the run writes, and that a new folder must therefore not hold.
    """

    def changes(manifest: Json) -> dict[str, str]:
        stored = migrate(manifest) if migrate and manifest["format"] < FORMAT else manifest["identity"]
        return identity_changes(stored, identity, defaults)

    if out is None:
        name = folder_name(label, without_defaults(identity, defaults or {}))
        if unverifiable:
            out = _create_numbered_folder(name)
            notify(f"No stored run is reused or resumed, because {unverifiable}. Training in {out}.")
        else:
            out = _find_default_folder(name, former_name, changes)
    folder = RunFolder(out)
    with folder.locked():
        if not folder.has(MANIFEST):
            _require_unused(folder, also_writes)
            versions = {package: version(package) for package in _PACKAGES}
            manifest = {"format": FORMAT, "kind": kind, "versions": versions, "identity": identity}
            folder.write_json(MANIFEST, json.loads(json.dumps(manifest)) | details)
        elif unverifiable:
            raise InputError(
                f"{folder.path} already holds a run, and flkit cannot tell whether this is the same one, because "
                f"{unverifiable}. Choose another --out."
            )
        elif differences := changes(folder.manifest(kind)):
            raise InputError(
                f"{folder.path} holds another run: {'; '.join(differences.values())}. Choose another --out."
            )
        yield RunFolder(folder.path.absolute())


def _numbered_paths(name: str) -> Iterator[Path]:
    yield RUNS / name
    for number in itertools.count(2):
        yield RUNS / f"{name}-{number}"


def _find_default_folder(name: str, former_name: str | None, changes: Callable[[Json], dict[str, str]]) -> Path:
    """Return the folder under runs/ that holds this run, or else the first one that holds no run."""
    if former_name:
        former = RunFolder(RUNS / former_name)
        if former.has(MANIFEST) and not changes(former.manifest()):
            return former.path
    # Two runs share a name when the default or the meaning of an option has changed between releases.
    folders = map(RunFolder, _numbered_paths(name))
    return next(folder.path for folder in folders if not folder.has(MANIFEST) or not changes(folder.manifest()))


def _create_numbered_folder(name: str) -> Path:
    """Create a folder under runs/ that did not exist, even if another command is doing the same."""
    paths = _numbered_paths(name)
    while True:
        path = next(paths)
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise _unwritable(path, error) from None
        return path


def _require_unused(folder: RunFolder, also_writes: Collection[str]) -> None:
    """Refuse a folder with no manifest in which a run would overwrite someone's files."""
    for name in sorted(entry.name for entry in folder.path.iterdir()):
        if _RUN_FILES.fullmatch(name) or name in also_writes:
            raise InputError(f"{folder.path} is not a run folder, yet holds {name}. Choose another --out.")


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write in {path}: {error.strerror}. Fix that, or use another folder.")
