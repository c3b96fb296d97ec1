"""Runs that were interrupted in format 2 resume with their server's and clients' state.

checkpoints-2 holds three runs that flkit 0.1.0 left after round 2, and the losses of the same runs uninterrupted.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from flkit import horizontal
from flkit.cli.app import app


@pytest.mark.parametrize("strategy", ["scaffold", "fedadam", "local"])
def test_an_interrupted_run_ends_as_it_would_have(strategy, monkeypatch):
    shutil.copytree(Path(__file__).with_name("checkpoints-2"), ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    expected = json.loads(Path("expected.json").read_text())[strategy]
    last_record = Path(strategy, "records/0002.json")
    before = last_record.read_bytes()
    app([*expected["command"].split(), "--out", strategy], standalone_mode=False)
    assert last_record.read_bytes() == before
    losses = horizontal.load(strategy).history["validation_loss"].tolist()
    assert losses == pytest.approx(expected["validation_loss"], abs=1e-5)
