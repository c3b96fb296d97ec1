"""Turning a public function into a command: its help, its call, and the printing of its result."""

import inspect
import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console

from ..shared.errors import InputError, escape_controls
from . import flags

if TYPE_CHECKING:
    import pandas as pd

    from ..shared.result import Result

RESUMES = "The same command again resumes it."
_EXAMPLE_WIDTH = 76  # So that the help fits 80 columns, and an example can be pasted.


def example(*commands: str) -> str:
    """Format commands as the examples that end a help page, wrapping long ones before a flag."""
    lines = ["Examples:" if len(commands) > 1 else "Example:"]
    for command in commands:
        first, *options = re.split(" (?=--)", command)
        lines.append(first)
        for option in options:
            if len(lines[-1]) + len(option) < _EXAMPLE_WIDTH:
                lines[-1] += f" {option}"
            else:
                lines[-1] += " \\"
                lines.append(option)
    return "\n\n".join(lines)  # Typer breaks a line only at two newlines.


def show_result(result: "Result", as_json: bool = False) -> None:
    """Print a result's overview and the path of its report, or its summary as JSON."""
    if as_json:
        print(json.dumps(result.summary | {"folder": str(result.folder)}, indent=1))
    else:
        Console().print(result.overview())
        if result.folder.exists():
            print(result.location_line())


def show_predictions(summary: dict[str, Any], as_json: bool) -> None:
    """Print how many predictions were written, and any notes on them."""
    if as_json:
        print(json.dumps(summary, indent=1))
        return
    unit = "row" if summary["rows"] == 1 else "rows"
    lines = [f"Wrote {summary['rows']:,} {unit} to {summary['output']}."]
    for party, rows in summary.get("missing", {}).items():
        lines.append(f"Missing at {party}, and marked as such: {rows:,}.")
    print(escape_controls("\n".join(lines + summary["notes"])))


def predicting(
    predict: Callable[..., "pd.DataFrame"], more: Callable[["pd.DataFrame"], dict[str, Any]] = lambda _: {}
) -> Callable[..., dict[str, Any]]:
    """Wrap a package's `predict` so that it returns the summary that `show_predictions` prints.

    The wrapper requires an output file, without which a command's work would be lost. `more` adds keys to the summary.
    """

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
    """Add a command to `group` that calls `function` with the given flags, and passes its result to `show`."""

    def command(as_json: bool, **values: Any) -> None:
        with redirect_stdout(sys.stderr):  # A user's model may print.
            result = function(**flags.given(values, parameters))
        show(result, as_json)

    # Typer reads the flags from the signature.
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    group.command(name, help=about, epilog=example(*examples))(command)
