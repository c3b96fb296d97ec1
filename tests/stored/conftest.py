import json
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from flkit.shared.reporting.report import Chart

MAKE = runpy.run_path(str(Path(__file__).with_name("make.py")))


@pytest.fixture(params=sorted(Path(__file__).parent.glob("set-*")), ids=lambda path: path.name)
def stored(request, own_folders, monkeypatch):
    """A copy of a set in the working folder, with what its set.json says and the means to run commands on it."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    about = json.loads(Path("set.json").read_text())
    for name, number in about["keys"].items():
        key = ec.derive_private_key(number, ec.SECP256R1())
        Path("certs", name, "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    monkeypatch.setattr(sys, "path", list(sys.path))
    with MAKE["made_up_pima"]():
        yield SimpleNamespace(**about, flkit=MAKE["flkit"], together=MAKE["together"])


@pytest.fixture
def undrawn(monkeypatch):
    """Figures take most of a report's time."""
    monkeypatch.setattr(Chart, "png", lambda chart: b"")
