"""Run the README's blocks of shell and Python, in their order, and then the notebooks, all in an empty folder."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1].absolute()
BIN = Path(sys.executable).parent
# A block after <!-- set-up --> installs flkit or calls make, which .ci/run does itself.
BLOCK = re.compile(r"(?<!<!-- set-up -->\n)^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["bash", "-euxo", "pipefail", "-c"], "python": [sys.executable, "-c"]}

blocks = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
notebooks = sorted((ROOT / "examples").glob("*.ipynb"))
assert {language for language, _ in blocks} == RUNNERS.keys(), "The README's blocks were not found."
assert notebooks, "The notebooks were not found."

with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(ROOT / "examples", Path(folder, "examples"), ignore=shutil.ignore_patterns("runs"))
    commands = [[*RUNNERS[language], code] for language, code in blocks]
    commands += [["jupyter", "execute", f"examples/{notebook.name}"] for notebook in notebooks]
    for command in commands:
        subprocess.run(command, cwd=folder, env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}, check=True)
print(f"Ran {len(blocks)} blocks of the README and {len(notebooks)} notebooks.")
