"""How long work tells its caller where it stands."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Say = Callable[[str], None]  # shows the user one line
Progress = Callable[[int, int], None]  # how much is done, and of how much
_FIRST_LINE_SECONDS = 5.0
_LINE_SECONDS = 60.0  # between the later ones


def unwatched(done: int, total: int) -> None:
    """The `Progress` of work that nobody follows."""


@contextmanager
def progress_bar(what: str, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `update(done, total, note)`. It draws only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda *state: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(what),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=None)

        def update(done: int, total: int, note: str = "") -> None:
            bar.update(task, completed=done, total=total, description=note)

        yield update


@contextmanager
def lasting_progress(what: str, say: Say) -> Iterator[Progress]:
    """For work that may take hours: a bar on a terminal, and elsewhere a line now and then."""
    if sys.stderr.isatty():
        with progress_bar(what) as update:
            yield update
    else:
        yield _ProgressLines(what, say)


class _ProgressLines:
    def __init__(self, what: str, say: Say) -> None:
        self._what = what
        self._say = say
        self._first: tuple[float, int] | None = None  # when it was first told, and what was done
        self._due = time.monotonic() + _FIRST_LINE_SECONDS

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        self._first = self._first or (now, done)
        began, done_then = self._first
        if now > self._due and done > done_then:
            self._due = now + _LINE_SECONDS
            left = (now - began) * (total - done) / (done - done_then)
            self._say(f"{done:,} of {total:,} {self._what}, about {in_words(left)} left")


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    if seconds < 6000:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} hours"
