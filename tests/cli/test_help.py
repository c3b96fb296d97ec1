import shlex
from importlib.metadata import version

import click
import pytest
import typer
from typer.testing import CliRunner

from flkit.cli.app import app

ROOT = typer.main.get_command(app)


def walk(command, *path):
    yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from walk(inner, *path, name)


COMMANDS = dict(walk(ROOT))


def invoked(line, **env):
    return CliRunner().invoke(app, line, env={"COLUMNS": "80"} | env)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_grouped_options_and_examples_that_parse(name):
    command = COMMANDS[name]
    page = invoked(f"{name} --help").output
    assert max(map(len, page.splitlines())) <= 80
    if not isinstance(command, click.Group):
        for option in command.params:
            assert option.help, option.name
            assert isinstance(option, click.Argument) or option.rich_help_panel not in (None, "Options"), option.name
    shown = "\n".join(line.strip() for line in page.rpartition(" Example")[2].splitlines()[1:])
    examples = shown.replace("\\\n", "").strip().splitlines()
    assert examples
    for example in examples:
        assert example.startswith(f"flkit {name}")
        inner = ROOT
        words = shlex.split(example.partition(">")[0])[1:]
        while isinstance(inner, click.Group):
            inner = inner.commands[words.pop(0)]
        inner.make_context(name, words)


def test_version():
    assert invoked("--version").output == version("flkit-federated") + "\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("hor", ["horizontal"]),
        ("horizontal run --local-", ["--local-epochs", "--local-steps"]),
        ("horizontal run --strategy fedad", ["fedadagrad", "fedadam"]),
        ("horizontal study co", ["course"]),
        ("vertical pima --protocol b", ["blog"]),
    ],
)
def test_completion(line, words):
    asked = {"_FLKIT_COMPLETE": "complete_bash", "COMP_WORDS": f"flkit {line}", "COMP_CWORD": str(len(line.split()))}
    assert invoked("", **asked).output.split() == words
