"""Calling a public function as a command, and printing its result."""

import inspect
import json
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from . import flags

if TYPE_CHECKING:
    from ..shared.result import Result


def as_command(function: Callable[..., "Result"], signature: inspect.Signature) -> Callable[..., None]:
    def command(as_json: bool, **values: Any) -> None:
        with redirect_stdout(sys.stderr):  # A user's model may print.
            result = function(**flags.given(values, signature))
        if as_json:
            print(json.dumps(result.summary | {"folder": str(result.folder)}, indent=1))
        else:
            show_result(result)

    command.__dict__["__signature__"] = signature
    return command


def show_result(result: "Result") -> None:
    Console().print(result.overview())
    page = result.folder / "report.html"
    label, path = ("Report", page) if page.exists() else ("Folder", result.folder)
    if path.exists():
        print(f"{label}: {os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path}")
