import ast
import inspect
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from flkit import horizontal, vertical

ROOT = Path(__file__).parents[1]
PACKAGES = ("cli", "horizontal", "vertical", "datasets", "shared")
MODULES = [file.relative_to(ROOT) for package in PACKAGES for file in sorted((ROOT / package).rglob("*.py"))]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def statements():
    """Every import and class definition in the packages, with its file."""
    trees = {file: ast.parse((ROOT / file).read_text(encoding="utf-8")) for file in MODULES}
    kinds = ast.Import | ast.ImportFrom | ast.ClassDef
    return [(file, node) for file, tree in trees.items() for node in ast.walk(tree) if isinstance(node, kinds)]


def test_the_packages_import_each_other_relatively(statements):
    """Which of them may import which is in pyproject.toml, for import-linter."""
    imports = [(file, node) for file, node in statements if not isinstance(node, ast.ClassDef)]
    assert [file for file, node in imports if re.search(r"\bflkit\b", ast.unparse(node))] == []


def test_no_two_classes_share_a_name(statements):
    files = defaultdict(list)
    for file, node in statements:
        if isinstance(node, ast.ClassDef):
            files[node.name.lstrip("_")].append(file)
    assert {name: places for name, places in files.items() if len(places) > 1} == {}


def test_no_folder_holds_more_than_15_modules():
    sizes = Counter(file.parent for file in MODULES if file.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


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
    for package in PACKAGES:
        shutil.copytree(ROOT / package, package, ignore=shutil.ignore_patterns("__pycache__"))
    files = {f"flkit/{path}" for package in PACKAGES for path in Path(package).rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, name)
    python("from setuptools import build_meta; build_meta.build_wheel('dist')")
    names = zipfile.ZipFile(next(Path("dist").glob("*.whl"))).namelist()
    assert {name for name in names if ".dist-info" not in name} == files
    assert {"flkit/horizontal/studies/course.toml", "flkit/shared/reporting/templates/report.html.jinja"} <= files
    assert {f"flkit/{package}/__init__.pyi" for package in ("horizontal", "vertical", "datasets")} <= files
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_functions_show_their_own_parameters_and_then_their_options():
    assert list(inspect.signature(vertical.compare).parameters)[:2] == ["tables", "id"]
    shown = inspect.signature(horizontal.serve).parameters
    assert (shown["sites"].default, shown["quorum"].default) == (inspect.Parameter.empty, 1)
    assert "dataset" not in shown


def test_every_path_of_the_quick_tests_exists():
    quick = runpy.run_path(ROOT / "tests/conftest.py")["QUICK"]
    files = [file.relative_to(ROOT / "tests").as_posix() for file in (ROOT / "tests").rglob("test_*.py")]
    assert [start for start in quick if not any(file.startswith(start) for file in files)] == []
