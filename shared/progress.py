"""Progress on stderr: a bar in a terminal, one line per step in a log, and an HTML bar in a notebook."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .errors import escape_controls

_BAR_WIDTH = 20


class ProgressDisplay:
    """Shows messages, and a progress bar with the time left.

    The bar is redrawn only on `update`, because a thread that redraws it would make forking unsafe.
    """

    def __init__(self, show: bool) -> None:
        self._in_notebook = Console().is_jupyter  # A notebook shows stderr in the red of an error.
        self._console = Console(
            stderr=not self._in_notebook,
            quiet=not show,
            force_jupyter=False,
            highlight=False,
            markup=False,
            emoji=False,
        )
        self._terminal_bar: Live | None = None
        self._notebook_bar: Any = None
        self._start_time = time.monotonic()
        self._note = ""

    def say(self, line: str) -> None:
        """Print a line that stays on the screen, above the bar."""
        self._console.print(escape_controls(line), soft_wrap=True)

    @contextmanager
    def drawn(self) -> Iterator[None]:
        """Keep a bar on the screen for the length of the block, if the output is a terminal or a notebook."""
        self._start_time = time.monotonic()
        if self._console.quiet or not (self._in_notebook or self._console.is_terminal):
            yield
        elif self._in_notebook:  # Rich's own bar would need ipywidgets.
            from IPython.display import display

            self._notebook_bar = display({"text/html": ""}, raw=True, display_id=True)
            try:
                yield
            finally:
                self._notebook_bar.update({"text/html": ""}, raw=True)
        else:
            self._terminal_bar = Live(console=self._console, transient=True, auto_refresh=False)
            with self._terminal_bar:
                yield

    def update(self, label: str, done: float, remaining: float, note: str | None = None) -> None:
        """Redraw the bar.

        Args:
            label: The text before the bar, such as "round 3/30".
            done: The work done since the bar appeared, in any unit.
            remaining: The work still to do, in the same unit.
            note: New text to show after the bar. A log gets a line only when there is a note.
        """
        label = escape_controls(label)
        if note is not None:
            self._note = escape_controls(note)
        elapsed = time.monotonic() - self._start_time
        time_left = f"{format_duration(elapsed * remaining / done)} left" if done > 0 else ""

        if self._notebook_bar:
            meter = f'<progress value="{done}" max="{done + remaining}"></progress>'
            html = f"{escape(label)} {meter} {time_left} &emsp; {escape(self._note)}"
            self._notebook_bar.update({"text/html": html}, raw=True)
        elif self._terminal_bar:
            line = Table.grid(padding=(0, 1))
            bar = ProgressBar(done + remaining, done, width=_BAR_WIDTH)
            note_width = max(self._console.width - len(label) - len(time_left) - _BAR_WIDTH - 4, 0)
            line.add_row(Text(label), bar, Text(time_left), Text(self._note[:note_width]))
            self._terminal_bar.update(line, refresh=True)
        elif note is not None:
            self.say(f"{label}  {time_left}  {note}".rstrip())


def format_duration(seconds: float) -> str:
    """Format a duration, as in "3 min 05 s"."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


@contextmanager
def progress_bar(unit: str, *, total: int, done: int, show: bool) -> Iterator[Callable[..., None]]:
    """Show a bar for `total` equal steps, of which an earlier command did the first `done`.

    Yields:
        A function to call after each step, with a short note and any lines that should stay on the screen.
    """
    display = ProgressDisplay(show)
    step_numbers = iter(range(done + 1, total + 1))
    if done:
        display.say(f"Resuming after {unit} {done}.")

    def advance(note: str, *lines: str) -> None:
        for line in lines:
            display.say(line)
        number = next(step_numbers)
        display.update(f"{unit} {number}/{total}", number - done, total - number, note)

    with display.drawn():
        display.update(f"{unit} {done}/{total}", 0, total - done)
        yield advance
