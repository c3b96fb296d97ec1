"""Progress on stderr: a bar with the time left, or a line a step where stderr is a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(unit: str, *, total: int, done: int, show: bool) -> Iterator[Callable[[str], None]]:
    """Yields a function to call with a short note after each step."""
    console = Console(stderr=True, quiet=not show, force_jupyter=False, highlight=False)
    live = show and console.is_terminal
    remaining = TimeRemainingColumn(compact=True)
    columns: list[str | ProgressColumn] = [
        unit,
        MofNCompleteColumn(),
        BarColumn(20),
        remaining,
        "left",
        TextColumn("{task.description}"),
    ]
    if done:
        console.print(f"Resuming after {unit} {done}.")
    with Progress(
        *columns, console=console, disable=not live, transient=True, refresh_per_second=2, speed_estimate_period=3600
    ) as bar:
        task = bar.add_task("", total=total, completed=done)
        bar.advance(task, 0)  # A first sample, so that there is an estimate after one step.

        def step(note: str) -> None:
            bar.advance(task)
            bar.update(task, description=note)
            if not live:
                state = bar.tasks[0]
                console.print(f"{unit} {state.completed}/{total}  {remaining.render(state)} left  {note}".rstrip())

        yield step
