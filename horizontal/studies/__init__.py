"""Horizontal studies: the built-in study files, and the analyses that turn a study's runs into its report."""

import os
from pathlib import Path

from ...shared.errors import InputError, suggest
from ...shared.options import expanded

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def find(study: str | Path) -> Path:
    """Return the file of a study that is given by its built-in name or by its path."""
    path = BUILT_IN.get(str(study)) or expanded(study)
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError(f'"{study}" is neither a file nor a built-in study. {suggest(str(study), BUILT_IN)}')
    return path
