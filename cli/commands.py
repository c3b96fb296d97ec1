"""A public function as a command: its help, its call, and the printing of what it returns."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console

from ..shared.errors import InputError
from . import flags

if TYPE_CHECKING:
    import pandas as pd

    from ..shared.result import Result

RESUMES = "The same command again resumes it."
_WIDTH = 76  # Of an example's line, so that the help fits 80 columns and can be pasted.


def example(*commands: str) -> str:
    """The end of a help page. Typer breaks a line only at two newlines."""
    lines = [f"Example{'s' * (len(commands) > 1)}:"]
    for command in commands:
        first, *options = re.split(" (?=--)", command)
        lines.append(first)
        for option in options:
            if len(lines[-1]) + len(option) < _WIDTH:
                lines[-1] += f" {option}"
            else:
                lines[-1:] = [f"{lines[-1]} \\", option]
    return "\n\n".join(lines)


def show_result(result: "Result", as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(result.summary | {"folder": str(result.folder)}, indent=1))
    else:
        Console().print(result.overview())
        if result.folder.exists():
            print(result.whereabouts())


def show_predictions(summary: dict[str, Any], as_json: bool) -> None:
    wrote = f"Wrote {summary['rows']:,} row{'s' * (summary['rows'] != 1)} to {summary['output']}."
    marked = [f"Missing at {who}, and marked as such: {rows:,}." for who, rows in summary.get("missing", {}).items()]
    print(json.dumps(summary, indent=1) if as_json else "\n".join([wrote, *marked, *summary["notes"]]))


def predicting(
    predict: Callable[..., "pd.DataFrame"], more: Callable[["pd.DataFrame"], dict[str, Any]] = lambda _: {}
) -> Callable[..., dict[str, Any]]:
    """`predict` for `show_predictions`. Python can do without a file, but a command's work would be lost."""

    def call(output: str | None, **options: Any) -> dict[str, Any]:
        if not output:
            raise InputError("Say where the predictions go, with --output FILE.csv.")
        frame = predict(output=output, **options)
        return {"rows": len(frame), **more(frame), "notes": frame.attrs["notes"], "output": output}

    return call


def add(
    group: typer.Typer,
    name: str,
    function: Callable[..., Any],
    parameters: flags.Flags,
    *,
    about: str,
    examples: list[str],
    show: Callable[[Any, bool], None] = show_result,
) -> None:
    def command(as_json: bool, **values: Any) -> None:
        with redirect_stdout(sys.stderr):  # A user's model may print.
            result = function(**flags.given(values, parameters))
        show(result, as_json)

    command.__dict__["__signature__"] = inspect.Signature(parameters)
    group.command(name, help=about, epilog=example(*examples))(command)
