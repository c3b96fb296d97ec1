import errno
import os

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
        ("run.json", '{"format": 99, "identity": {}}', "newer flkit"),
    ],
)
def test_foreign_files_are_never_overwritten(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message), claimed(tmp_path):
        pass
    assert (tmp_path / name).read_text() == content
