import ast
import inspect
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from flkit import horizontal, vertical

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "cli": {"horizontal", "vertical", "datasets", "shared"},
    "horizontal": {"datasets", "shared"},
    "vertical": {"datasets", "shared"},
    "datasets": {"shared"},
    "shared": set(),
}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_down(package):
    imported = set()
    for file in (ROOT / package).rglob("*.py"):
        depth = len(file.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                imported |= {node.module.split(".")[0]} if node.module else {alias.name for alias in node.names}
            elif isinstance(node, ast.Import | ast.ImportFrom):
                assert "flkit" not in ast.unparse(node), f"{file} must import relatively"
    assert imported <= MAY_IMPORT[package]


def test_the_command_starts_without_heavy_imports():
    heavy = "{'torch', 'pandas', 'flwr', 'sklearn', 'matplotlib'}"
    assert python(f"import sys, flkit.cli.app; print({heavy} & sys.modules.keys())") == "set()"


def test_importing_and_running_leave_global_state_alone():
    code = """
import logging, random, socket, sys, matplotlib, numpy, torch
def state():
    return (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
            torch.get_num_threads(), logging.root.level, list(logging.root.handlers), socket.getdefaulttimeout(),
            matplotlib.get_backend(auto_select=False), list(sys.path))
before = state()
from flkit import horizontal, vertical
assert state() == before
import rich.style  # Draws one random number when first imported.
before = state()
horizontal.run(dataset="digits", rounds=1, workers=1)
vertical.pima(folds=2, repeats=1, epochs=1, workers=1)
print(state() == before)
"""
    assert python(code) == "True"


def test_the_wheel_has_every_file_of_the_packages_and_the_licence():
    for package in MAY_IMPORT:
        shutil.copytree(ROOT / package, package, ignore=shutil.ignore_patterns("__pycache__"))
    files = {f"flkit/{path}" for package in MAY_IMPORT for path in Path(package).rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    python("from setuptools import build_meta; build_meta.build_wheel('dist')")
    names = zipfile.ZipFile(next(Path("dist").glob("*.whl"))).namelist()
    assert {name for name in names if ".dist-info" not in name} == files
    assert {"flkit/horizontal/studies/course.toml", "flkit/shared/templates/report.html.jinja"} <= files
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_functions_show_their_own_parameters_and_then_their_options():
    assert list(inspect.signature(vertical.compare).parameters)[:2] == ["tables", "id"]
    shown = inspect.signature(horizontal.serve).parameters
    assert (shown["sites"].default, shown["quorum"].default) == (inspect.Parameter.empty, 1)
    assert "dataset" not in shown
