import argparse
import importlib
import runpy
import sys
from functools import partial
from pathlib import Path

import pytest

from flkit.shared.user_code import load_named, source_digest, why_no_digest

MODEL = """
import dataclasses, enum, functools, logging, typing
from pathlib import Path
import numpy as np, pydantic, torch
from torch import nn
from torch.nn.functional import relu, gelu
import helpers

NOISE = 0.5
TABLE = torch.ones(2)
BACKBONE = nn.Dropout(0.25)
WEIGHTS = Path(__file__).parent / "first.pt"
LOG = logging.getLogger(__name__)
rounds = 10
x = "a global that shares its name with a local"

class Mode(enum.Enum):
    SOFT = "soft"

class Pair(typing.NamedTuple):
    left: int = 11

@dataclasses.dataclass(frozen=True)
class Config:
    sizes: list = dataclasses.field(default_factory=lambda: [12])
    depth: int = 13

class Rule(pydantic.BaseModel):
    mu: float = 0.01
    _count: int = 14

def scaler(factor):
    return lambda x: x * factor

pick = [lambda x: x + 15, lambda x: x + 16][0]

@functools.cache
def width():
    return 17

class Base(nn.Module):
    gain = 18

class Net(Base):
    scale = staticmethod(scaler(19))
    parts = (Mode.SOFT, Pair(), Config(), Rule(), {"a", "b"}, np.arange(20), torch.float32, np.tanh, torch.tanh)

    def __init__(self, shape, n_classes, noise=21):
        super().__init__()
        LOG.info("%s", WEIGHTS)

    @torch.no_grad()
    def score(self, x):
        return x * 22

    def forward(self, x):
        from lazy import shift
        return shift(helpers.block(pick(gelu(relu(BACKBONE(x)))))) * NOISE * TABLE * width()
"""
FILES = {
    "models.py": MODEL,
    "helpers.py": "from deep import LIMIT\nUNUSED = 23\ndef block(x):\n    return x.clamp(max=LIMIT)\n",
    "deep.py": "LIMIT = 24\n",
    "lazy.py": "def shift(x):\n    return x + 25\n",
}


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def write(folder, old="", new="", newline="\n"):
    folder.mkdir(exist_ok=True)
    assert any(old in text for text in FILES.values())
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new), newline=newline)
    return f"{folder}/models.py:Net"


def digest_of(reference):
    value = load_named(reference, "--model")
    assert why_no_digest(value) is None
    return source_digest(value)


def test_every_edit_that_matters_changes_the_digest(tmp_path):
    edits = [(str(number), "99") for number in (11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 24, " 25")]
    edits += [("0.5", "0.6"), ("0.25", "0.26"), ("0.01", "0.02"), ("ones", "zeros"), ("first.pt", "other.pt")]
    edits += [('"soft"', '"hard"'), ("float32", "float16"), ("np.tanh", "np.sinh"), ("relu, gelu", "relu, elu as gelu")]
    digests = [digest_of(write(tmp_path)), *(digest_of(write(tmp_path, *edit)) for edit in edits)]
    assert len(set(digests)) == len(digests)


def test_the_digest_ignores_unrelated_lines_the_folder_and_line_ends(tmp_path):
    first = digest_of(write(tmp_path / "a"))
    for edit in [("rounds = 10", "\n\nrounds = 20"), ("a global", "one"), ("16", "99"), ("23", "99")]:
        assert digest_of(write(tmp_path / "a", *edit)) == first
    assert digest_of(write(tmp_path / "b", newline="\r\n")) == first
    assert digest_of(write(tmp_path / "c", "24", "99")) != first


def test_a_file_a_module_a_script_and_a_notebook_cell_agree(tmp_path, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    first = digest_of(write(tmp_path))
    assert source_digest(importlib.import_module("models").Net) == first
    assert source_digest(runpy.run_path(str(tmp_path / "models.py"), run_name="__main__")["Net"]) == first
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(user_ns={"__file__": str(tmp_path / "models.py")})
    shell.run_cell(MODEL).raise_error()
    assert source_digest(shell.user_ns["Net"]) == first


def test_the_digest_is_the_same_on_every_machine(tmp_path):
    """Stored runs hold these digests, so a change here needs a migration."""
    assert digest_of(write(tmp_path)) == "84081c6a8777d48f"


class Config(dict):
    __getattr__ = dict.get


def test_an_object_that_answers_to_any_attribute_counts_by_its_content():
    assert source_digest(Config(mu=0)) == source_digest(Config(mu=0)) != source_digest(Config(mu=50))


def test_arguments_and_live_values_count(tmp_path):
    net = load_named(write(tmp_path), "--model")
    assert source_digest(partial(net, noise=0)) == source_digest(partial(net, noise=0))
    digests = [source_digest(one) for one in (net, partial(net, noise=0), partial(net, noise=5), net((1,), 2))]
    net.forward.__globals__["NOISE"] = 5
    digests.append(source_digest(net))
    sys.modules["helpers"].LIMIT = 5
    digests.append(source_digest(net))
    net.gain = 5
    digests.append(source_digest(net))
    assert len(set(digests) - {None}) == len(digests)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("NOISE = 0.5", "NOISE = (n for n in [1])", "generator object"),
        ("NOISE = 0.5", "NOISE = eval('lambda: 1')", "no source text"),
        ("* NOISE", "* globals()['NOISE']", "uses globals"),
        ("return x + 25", "import os; return os.environ['SHIFT']", "uses os.environ"),
    ],
)
def test_what_cannot_be_read_has_no_digest(tmp_path, old, new, reason):
    net = load_named(write(tmp_path, old, new), "--model")
    assert source_digest(net) is None
    assert reason in why_no_digest(net)


def test_source_that_is_no_longer_what_was_loaded_has_no_digest(tmp_path):
    net = load_named(write(tmp_path), "--model")
    first = source_digest(net)
    write(tmp_path, "rounds = 10", "\n\nrounds = 20")
    assert source_digest(net) == first
    write(tmp_path, "x * 22", "x * 222")
    assert source_digest(net) is None


def test_an_edited_module_is_loaded_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for limit in (30, 31):
        write(tmp_path, "24", str(limit))
        assert load_named("helpers:block", "--model").__globals__["LIMIT"] == limit


def test_a_file_without_neighbours_leaves_the_path_alone(tmp_path):
    write(tmp_path)
    before = list(sys.path)
    assert load_named(f"{Path(tmp_path, 'lazy.py')}:shift", "--model")(0) == 25
    assert sys.path == before


def test_only_the_used_arguments_of_a_script_count():
    args = argparse.Namespace(noise=0, rounds=10)

    def noise():
        return args.noise

    first = source_digest(noise)
    args.rounds = 20
    assert source_digest(noise) == first
    args.noise = 5
    assert source_digest(noise) != first
