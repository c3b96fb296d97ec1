"""Write reference.md, from the commands' help and the packages' docstrings."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import click
import typer

from flkit import datasets, horizontal, vertical
from flkit.cli.app import app
from flkit.datasets.exploration import Exploration
from flkit.datasets.partition_result import Partition
from flkit.horizontal.result import Run
from flkit.horizontal.studies.result import Study
from flkit.vertical.result import Comparison

METHODS = {"client_model", "inputs", "open", "plot", "predict"}  # A result's other methods serve its report.
HEAD = """# Reference

Every command, option and public function. `make reference` writes this page from the code, so change that instead.

In Python and in study files an option has `_` for `-`. `--no-report` is `report=False`, and a repeated flag is a list,
or a dictionary if it takes `KEY=VALUE`. Progress goes to stderr, and results to stdout.

| Exit status | In Python | Meaning |
|---|---|---|
| 2 | `InputError` | an option or a file is wrong; the message names the cause and the cure |
| 1 | `FlkitError`, `DivergedError` | the work could not be finished |
"""


def commands(group, path="flkit"):
    """Yield the full name and the object of every command under a group."""
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def link(name):
    return f"[`{name}`](#{name.replace(' ', '-')})"


def cell(text):
    """Format help text for a table, with flags as code, which also keeps their hyphens."""
    return re.sub(r"(?<![\w`-])--[a-z][a-z-]*", r"`\g<0>`", text).replace("|", r"\|")


def table(header, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def section(name, command, seen):
    """Return a command's section. An option that an earlier command has in the same words is only named.

    `seen` maps each (flag, help) to the first command that has it, and is updated.
    """
    rows = []
    repeated = {}
    last_panel = None
    for option in command.params:
        if option.hidden:
            continue
        if isinstance(option, click.Argument):
            rows.append(["", f"`{option.metavar or option.name.upper()}`", cell(option.help)])
            continue
        flag = " / ".join([*option.opts, *option.secondary_opts])
        first = seen.setdefault((flag, option.help), name)
        if first != name:
            repeated.setdefault(first, []).append(f"`{flag}`")
            continue
        panel = "" if option.rich_help_panel == last_panel else f"**{option.rich_help_panel}**"
        rows.append([panel, f"`{flag} {option.metavar}`" if option.metavar else f"`{flag}`", cell(option.help)])
        last_panel = option.rich_help_panel
    examples = "\n".join(command.epilog.split("\n\n")[1:])
    more = [f"As for {link(first)}: {', '.join(flags)}.\n" for first, flags in repeated.items()]
    about = f"## {name}\n\n{command.help}\n\n```sh\n{examples}\n```\n"
    return "\n".join([about, table(["", "Option", "Meaning"], rows), *more])


def described(prefix, members):
    """Return a table row for each public function and property that has a docstring, with its first line."""
    rows = []
    for name, member in members:
        first_line = (inspect.getdoc(member) or "").partition("\n")[0]
        if name.startswith("_") or not first_line:
            continue
        if inspect.isfunction(member):
            rows.append([f"`{prefix}{name}()`", first_line])
        elif isinstance(member, property | cached_property):
            rows.append([f"`{prefix}{name}`", first_line])
    return rows


def python():
    """Return the section on the public functions and on the members of their results."""
    functions = []
    for package in (horizontal, vertical, datasets):
        own = [(name, getattr(package, name)) for name in package.__all__]
        functions += described(f"{package.__name__.removeprefix('flkit.')}.", own)
    members = []
    for kind in (Run, Study, Comparison, Partition, Exploration):
        public = [(name, one) for name, one in inspect.getmembers(kind) if name in METHODS or not callable(one)]
        members += described(f"{kind.__name__}.", public)
    return "\n".join(
        [
            "## Python\n\n`from flkit import horizontal, vertical, datasets`\n",
            table(["Function", "Does"], functions),
            "A result draws itself in a notebook. Each has its `folder`, and the `summary` that `--json` prints.\n",
            table(["Member", "Gives"], members),
        ]
    )


def page():
    """Return the whole of reference.md."""
    found = dict(commands(typer.main.get_command(app)))
    seen = {}
    # The fullest commands come first, so that the others can point to them.
    names = sorted(found, key=lambda name: (not name.endswith(" run"), name.count(" ") < 2))
    contents = ", ".join([*map(link, names), "[Python](#python)"]) + "\n"
    return "\n".join([HEAD, contents, *(section(name, found[name], seen) for name in names), python()])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), encoding="utf-8")
