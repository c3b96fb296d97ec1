import runpy
from pathlib import Path

import jedi
import pytest

from flkit import datasets, horizontal, vertical

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("package", [horizontal, vertical, datasets], ids=lambda package: package.__name__)
def test_the_stubs_are_current_and_hide_no_option(package):
    path, text = runpy.run_path(ROOT / "docs/make_stubs.py")["stub"](package)
    assert "**" not in text, "A public function lacks @takes."
    assert path.read_text(encoding="utf-8") == text, "Run `make reference`."


@pytest.mark.parametrize(
    ("call", "keyword"),
    [
        ("horizontal.run(local_e", "local_epochs="),
        ("horizontal.study('course', local_e", "local_epochs="),
        ("vertical.compare([], emb", "embedding="),
        ("datasets.partition(al", "alpha="),
    ],
)
def test_an_editor_completes_keywords_without_running_the_code(call, keyword):
    Path("flkit").symlink_to(ROOT)
    code = f"from flkit import horizontal, vertical, datasets\n{call}"
    script = jedi.Script(code, project=jedi.Project("."), environment=jedi.InterpreterEnvironment())
    assert keyword in [completion.name for completion in script.complete()]
