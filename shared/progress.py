"""Progress on stderr: a bar with the time left, or a line a step where stderr is a log. A notebook gets an HTML bar."""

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


class ProgressDisplay:
    """Redrawn only when told, since a thread for that would make it unsafe to fork."""

    def __init__(self, show: bool) -> None:
        self._in_notebook = Console().is_jupyter  # There, stderr is shown in the red of an error.
        self._console = Console(
            stderr=not self._in_notebook, quiet=not show, force_jupyter=False, highlight=False, markup=False
        )
        self._live: Live | None = None
        self._cell: Any = None
        self._began = time.monotonic()
        self._note = ""

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def drawn(self) -> Iterator[None]:
        self._began = time.monotonic()
        if self._console.quiet or not (self._in_notebook or self._console.is_terminal):
            yield
        elif self._in_notebook:  # Rich's own bar would need ipywidgets.
            from IPython.display import display

            self._cell = display({"text/html": ""}, raw=True, display_id=True)
            try:
                yield
            finally:
                self._cell.update({"text/html": ""}, raw=True)
        else:
            with Live(console=self._console, transient=True, auto_refresh=False) as self._live:
                yield

    def update(self, place: str, done: float, ahead: float, note: str | None = None) -> None:
        """`done` is the work since the bar was drawn. A log gets a line only where there is a note."""
        left = f"{clock((time.monotonic() - self._began) * ahead / done)} left" if done > 0 else ""
        self._note = self._note if note is None else note
        if self._cell:
            meter = f'<progress value="{done}" max="{done + ahead}"></progress>'
            self._cell.update({"text/html": f"{escape(place)} {meter} {left} &emsp; {escape(self._note)}"}, raw=True)
        elif self._live:
            line = Table.grid(padding=(0, 1))
            bar = ProgressBar(done + ahead, done, width=20)
            room = max(self._console.width - len(place) - len(left) - 24, 0)
            line.add_row(Text(place), bar, Text(left), Text(self._note[:room]))
            self._live.update(line, refresh=True)
        elif note is not None:
            self.say(f"{place}  {left}  {note}".rstrip())


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


@contextmanager
def progress_bar(unit: str, *, total: int, done: int, show: bool) -> Iterator[Callable[..., None]]:
    """Yields a function to call with a short note after each step, and any lines that should stay on the screen."""
    display = ProgressDisplay(show)
    steps = iter(range(done + 1, total + 1))
    if done:
        display.say(f"Resuming after {unit} {done}.")

    def step(note: str, *news: str) -> None:
        for line in news:
            display.say(line)
        number = next(steps)
        display.update(f"{unit} {number}/{total}", number - done, total - number, note)

    with display.drawn():
        display.update(f"{unit} {done}/{total}", 0, total - done)
        yield step
