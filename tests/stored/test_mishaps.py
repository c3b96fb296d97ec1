"""A mishap gives one clear error or the right answer, and loses nothing."""

import errno
import itertools
import json
import os
from pathlib import Path

import pytest
import safetensors.numpy

from flkit import horizontal
from flkit.shared.errors import FlkitError, InputError
from flkit.shared.storage.run_folder import RunFolder

# Every set is read by the same code, so one will do. The oldest also goes through the migrations.
OLDEST_SET = pytest.mark.parametrize("stored", [Path(__file__).with_name("set-1")], ids=["set-1"], indirect=True)
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn"), OLDEST_SET]
KINDS = ["data", "partition", "personal", "table", "study", "served", "site"]
KINDS += ["pima", "vertical", "vertical-study", "vertical-served", "party"]


def flipped(content):
    at = len(content) - 1 if content[:1] != b"{" else next(i for i, b in enumerate(content) if b in b"12345678")
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def without(content, *keys):
    return json.dumps({key: v for key, v in json.loads(content).items() if key not in keys}).encode()


def damages(path):
    content = path.read_bytes()
    yield from (None, b"", content[: len(content) // 2], flipped(content))
    if path.suffix == ".json":
        yield from (b"{}", b"[]", without(content, next(iter(json.loads(content)))))


def files(name):
    """One of each sort."""
    paths = sorted(path for path in Path(name).rglob("*") if path.suffix in (".json", ".safetensors"))
    return list(
        {(path.name if path.parent.name != "records" else "", len(path.parts)): path for path in paths}.values()
    )


def contents(name):
    return {path: path.read_bytes() for path in Path(name).rglob("[!.]*") if path.is_file()}


def answer(stored, name, line):
    """What a command that only reads has written, or its error."""
    try:
        stored.flkit(line)
    except FlkitError as error:
        return error
    return Path(f"{name}/report.md" if line.startswith("report") else "out.csv").read_bytes()


def readers(stored, name):
    return [f"report {name}", *([f"{stored.predictions[name]} --output out.csv"] if name in stored.predictions else [])]


@pytest.mark.parametrize("name", KINDS)
def test_a_damaged_file_is_named_or_does_no_harm(stored, name):
    sound = {line: answer(stored, name, line) for line in readers(stored, name)}
    assert all(isinstance(one, bytes) for one in sound.values())
    for path in files(name):
        content = path.read_bytes()
        for damage, (line, expected) in itertools.product(damages(path), sound.items()):
            path.unlink(missing_ok=True) if damage is None else path.write_bytes(damage)
            found = answer(stored, name, line)
            if isinstance(found, InputError):
                assert name in str(found)
                assert "\n" not in str(found)
            elif "study" in name and found != expected:  # One run that is lost stops no report of the others.
                assert b"damaged" in found or damage is None
            else:
                assert found == expected, (path, damage)
        path.write_bytes(content)


@pytest.mark.parametrize("name", ["personal", "pima", "study"])
def test_a_file_with_no_checksum_opens_and_a_key_that_it_lacks_is_named(stored, name):
    expected = answer(stored, name, f"report {name}")
    lacking = "cells" if name == "study" else "spec"
    for path in Path(name).rglob("*.json"):
        path.write_bytes(without(path.read_bytes(), "checksum"))
    for path in Path(name).rglob("*.safetensors"):
        safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path)
    assert answer(stored, name, f"report {name}") == expected
    path = Path(name, "run.json" if name == "study" else "summary.json")
    path.write_bytes(without(path.read_bytes(), lacking))
    with pytest.raises(InputError, match=f'{path.name} is missing or damaged .it has no "{lacking}"'):
        stored.flkit(f"report {name}")


def test_a_model_from_another_run_is_refused(stored):
    Path("site/model.safetensors").replace("served/model.safetensors")
    with pytest.raises(InputError, match="not the one that trained"):
        horizontal.load("served")


def test_a_damaged_checkpoint_is_not_trained_on(stored):
    path = Path("unfinished/checkpoint.safetensors")
    path.write_bytes(flipped(path.read_bytes()))
    before = contents("unfinished")
    with pytest.raises(InputError, match="do not match their checksum"):
        stored.flkit(f"{stored.unfinished} --out unfinished")
    assert contents("unfinished") == before


@pytest.mark.parametrize("name", KINDS)
def test_a_newer_folder_is_refused_and_left_alone(stored, name):
    for path in [Path(name, "run.json"), *Path(name).glob("model/*/head.json")]:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    before = contents(name)
    again = [f"{stored.commands[name]} --out {name}"] if name in stored.commands else []
    for line in [*readers(stored, name), *again]:
        with pytest.raises(InputError, match=r"newer flkit \(format 99\)"):
            stored.flkit(line)
    assert contents(name) == before


@pytest.mark.parametrize(
    ("name", "file"), [("table", "model.safetensors"), ("vertical", "model/head/weights.safetensors")]
)
def test_a_newer_model_is_refused(stored, name, file):
    path = Path(name, file)
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, {"flkit": '{"format": 99}'})
    with pytest.raises(InputError, match=r"newer flkit \(format 99\)"):
        stored.flkit(f"{stored.predictions[name]} --output out.csv")


def test_a_disk_that_fills_while_a_run_is_extended_keeps_its_result(stored, monkeypatch):
    def sync(_):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    earlier = horizontal.load("personal").summary
    line = f"{stored.commands['personal']} --rounds 4 --out personal"
    monkeypatch.setattr(os, "fsync", sync)
    for room in (0, 1, 2, 3, 2, 3):  # noqa: B007 (once round 4 is stored, two writes fewer come before the result)
        writes = itertools.count()
        with pytest.raises(FlkitError, match="No space left"):
            stored.flkit(f"{line} --workers 1")
        assert horizontal.load("personal").summary == earlier
        assert not list(Path("personal").rglob("*.part"))
    room = 99
    stored.flkit(f"{line} --workers 1")
    assert horizontal.load("personal").summary["rounds_run"] == 4


def test_a_full_disk_leaves_no_half_key(stored, monkeypatch):
    class Full:
        def private_bytes(self, *_):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("cryptography.hazmat.primitives.asymmetric.ec.generate_private_key", lambda _: Full())
        with pytest.raises(InputError, match="No space left"):
            stored.flkit("certs certs --parties east")
    stored.flkit("certs certs --parties east")
    assert Path("certs/east/cert.pem").exists()


@pytest.mark.parametrize("name", ["table", "study", "vertical"])
def test_a_read_only_folder_predicts_but_takes_no_report(stored, name, monkeypatch):
    def refusing(path, *rest, **more):
        if Path(path).absolute().is_relative_to(Path(name).absolute()):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real(path, *rest, **more)

    real = os.open
    before = contents(name)
    monkeypatch.setattr(os, "open", refusing)  # Permissions do not bind root.
    report, *predictions = (answer(stored, name, line) for line in readers(stored, name))
    assert "Read-only file system" in str(report)
    assert all(isinstance(one, bytes) for one in predictions)
    assert contents(name) == before


@pytest.mark.parametrize("name", ["partition", "table", "study", "vertical"])
def test_beside_a_running_command_only_reading_goes_on(stored, name):
    with RunFolder(Path(name)).locked():
        with pytest.raises(InputError, match="Another command"):
            stored.flkit(f"{stored.commands[name]} --out {name}")
        report, *predictions = (answer(stored, name, line) for line in readers(stored, name))
    assert isinstance(report, bytes) if name == "study" else "Another command" in str(report)
    assert all(isinstance(one, bytes) for one in predictions)
