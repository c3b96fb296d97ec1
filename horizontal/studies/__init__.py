"""Horizontal studies: the built-in files, and what their reports say."""

import os
from pathlib import Path

from ...shared.errors import InputError, suggest
from ...shared.options import expanded

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
EXPLORATION = "data"  # The folder, inside a study's, with the look at its data.


def find(study: str | Path) -> Path:
    path = BUILT_IN.get(str(study)) or expanded(study)
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError(f'"{study}" is neither a file nor a built-in study. {suggest(str(study), BUILT_IN)}')
    return path
