"""No text from a file or a peer can steer the user's terminal."""

import sys
import unicodedata
import warnings
from pathlib import Path

import pytest

from flkit import horizontal
from flkit.cli import app, commands
from flkit.shared.errors import DivergedError, FlkitError, InputError, describe, escape_controls
from flkit.shared.progress import ProgressDisplay, progress_bar
from flkit.shared.reporting.overview import Overview

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202eb"
ESCAPED = r"a\x1b]0;title\x07\x9b2J\u202eb"


def is_harmless(text):
    return all(letter in "\n\t" or unicodedata.category(letter) not in ("Cc", "Cf", "Cs") for letter in text)


@pytest.fixture
def flkit(monkeypatch, capsys):
    """Run the command in this process, and return all that it printed."""
    monkeypatch.setattr(app, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(app.gc, "set_threshold", lambda count: None)
    monkeypatch.setattr(app.gc, "freeze", lambda: None)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["flkit", *words])
        with pytest.raises(SystemExit):
            app.main()
        return "".join(capsys.readouterr())

    return call


def test_every_control_character_is_escaped_and_ordinary_text_is_not():
    controls = "".join(chr(code) for code in range(0x10000) if unicodedata.category(chr(code)) in ("Cc", "Cs"))
    assert is_harmless(escape_controls(controls))
    ordinary = "Süd\t健康 ±\u00a0\u0645\u200c\u062e C:\\data\n"
    assert escape_controls(ordinary) == ordinary


@pytest.mark.parametrize("kind", [FlkitError, InputError, DivergedError])
def test_errors(kind):
    assert str(kind(f"{HOSTILE}\nnext")) == f"{ESCAPED}\nnext"
    assert describe(KeyError(0)) == "KeyError: 0"
    assert describe(OSError(HOSTILE)) == f"OSError: {ESCAPED}"


def test_an_overview_and_notes_on_predictions(capsys):
    assert str(Overview(HOSTILE, [[HOSTILE], [HOSTILE]], [HOSTILE])).count(ESCAPED) == 4
    commands.show_predictions({"rows": 1, "output": HOSTILE, "missing": {HOSTILE: 1}, "notes": [HOSTILE]}, False)
    assert capsys.readouterr().out.count(ESCAPED) == 3


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress(terminal, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    ProgressDisplay(True).say(HOSTILE)
    with progress_bar("round", total=1, done=0, show=True) as advance:
        advance(HOSTILE, HOSTILE)
    printed = capsys.readouterr().err
    assert printed.count(ESCAPED) >= 3
    assert "\x1b]0;" not in printed


def test_a_study_of_a_table_with_hostile_names(flkit, patients):
    table = patients.assign(site=HOSTILE + patients["site"], ill=HOSTILE + patients["ill"])
    table.assign(**{f"{HOSTILE} copy": table["ill"]}).to_csv("t.csv", index=False)
    Path("s.toml").write_text('title = "\\u001b[2J"\nbase = { rounds = 1, device = "cpu" }')
    printed = flkit(*f"horizontal study s.toml t.csv --label ill --client-column site --out {HOSTILE}".split())
    assert r"\x1b[2J" in printed
    assert f"Report: {ESCAPED}" in printed
    assert is_harmless(printed)
    assert is_harmless(Path(HOSTILE, "report.md").read_text())
    assert ESCAPED in flkit("horizontal", "run", "t.csv", "--label", "none")


def test_usage_errors_warnings_and_crashes(flkit, monkeypatch):
    assert ESCAPED in flkit("report", "one", HOSTILE)
    assert ESCAPED in warnings.formatwarning(HOSTILE, UserWarning, "file.py", 1)

    def crash(study):
        raise RuntimeError(HOSTILE)

    monkeypatch.setattr(horizontal, "study", lambda study, **options: crash(study))
    assert f"RuntimeError: {ESCAPED}" in flkit("horizontal", "study", "worth")
