import errno
import os
from pathlib import Path

import pytest

from flkit.shared.errors import FlkitError, InputError
from flkit.shared.storage.run_folder import RunFolder, claim


def claimed(path, kind="horizontal", **identity):
    return claim(path, kind=kind, label="test", identity=identity, details={})


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = RunFolder(tmp_path)
    folder.write_json("a.json", {"round": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FlkitError, match="No space left"):
        folder.write_json("a.json", {"round": 2})
    assert folder.read_json("a.json") == {"round": 1}


def test_one_command_at_a_time(tmp_path):
    with claimed(tmp_path), pytest.raises(InputError, match="Another command"), claimed(tmp_path):
        pass


@pytest.mark.parametrize(
    ("other", "message"), [({"lr": 2}, "lr is 1 there and 2 here"), ({"kind": "vertical"}, "holds a horizontal run")]
)
def test_another_run_is_refused(tmp_path, other, message):
    with claimed(tmp_path, lr=1):
        pass
    with pytest.raises(InputError, match=message), claimed(tmp_path, **other):
        pass


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("report.html", "mine", "not a run folder"),
        ("run.json", '{"mine": 1}', "not written by flkit"),
        ("run.json", '{"format": 1', "damaged"),
        ("run.json", '{"format": 1, "identity": {}}', "too old"),
        ("run.json", '{"format": 99, "identity": {}}', "newer flkit"),
    ],
)
def test_foreign_files_are_never_overwritten(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message), claimed(tmp_path):
        pass
    assert (tmp_path / name).read_text() == content


def folder_of(identity, out=None, **more):
    with claim(out, kind="horizontal", label="test", identity=identity, details={}, **more) as folder:
        return folder


def test_a_new_option_changes_only_the_runs_that_use_it():
    before = folder_of({"lr": 2}, defaults={"lr": 1})
    defaults = {"lr": 1, "clip": 0}
    assert folder_of({"lr": 2, "clip": 0}, defaults=defaults) == before
    assert folder_of({"lr": 2, "clip": 5}, defaults=defaults) != before
    with pytest.raises(InputError, match="clip is 0 there and 5 here"):
        folder_of({"lr": 2, "clip": 5}, before.path, defaults=defaults)


def test_a_changed_default_is_another_run():
    folders = [folder_of({"lr": lr}, defaults={"lr": lr}) for lr in (1, 2, 1, 2)]
    assert folders[0] != folders[1]
    assert folders[:2] == folders[2:]


def test_a_run_that_cannot_be_verified_never_shares_a_folder(capsys):
    first, second = (folder_of({"model": None}, unverifiable="it has no source") for _ in range(2))
    assert first != second
    assert "because it has no source" in capsys.readouterr().err
    with pytest.raises(InputError, match="cannot tell whether this is the same one, because it has no source"):
        folder_of({"model": None}, first.path, unverifiable="it has no source")


def test_a_format_2_folder_is_compared_through_its_migration():
    old = RunFolder(Path("runs/old").absolute())
    old.write_json("run.json", {"format": 2, "kind": "horizontal", "identity": {"rate": 1}})
    hooks = {"migrate": lambda manifest: {"lr": manifest["identity"]["rate"]}, "former_name": "old"}
    assert folder_of({"lr": 1}, **hooks) == old
    assert folder_of({"lr": 2}, **hooks) != old
