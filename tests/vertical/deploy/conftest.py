import multiprocessing
import runpy
from pathlib import Path

import pytest

from flkit.vertical.deploy.label_holder import sessions

Federation = runpy.run_path(str(Path(__file__).with_name("harness.py")))["Federation"]


@pytest.fixture
def net(tables):
    yield Federation(tables)
    for child in multiprocessing.active_children():
        child.kill()


@pytest.fixture
def quick_restarts(monkeypatch):
    """A forked server then gives a killed party's name to its successor without the usual wait."""
    monkeypatch.setattr(sessions, "_RECONNECT_SECONDS", 0.1)
