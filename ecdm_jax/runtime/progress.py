"""Progress on stderr: a bar in a terminal or a notebook, and a plain line now and then in a log."""

import contextlib
import contextvars
import functools
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

SHOWN = contextvars.ContextVar("progress is shown", default=False)
WATCHER = contextvars.ContextVar[Callable[[str | None], None] | None]("who watches the progress", default=None)
SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def progress(label: str | None, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the count. Only the outermost one is shown, and none without a label."""
    watch = WATCHER.get()
    if label is None or not SHOWN.get():
        yield lambda count: watch(None) if watch else None
        return
    outer, console = SHOWN.set(False), Console(stderr=True)
    try:
        if watch:
            watch(f"{label}: {done:,} of {total:,}")
            yield _lines(label, total, done, watch, 0)
        elif console.is_terminal or console.is_jupyter:
            with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
                task = bar.add_task(label, total=total, completed=done)
                yield lambda count: bar.advance(task, count)
        else:
            yield _lines(
                label, total, done, functools.partial(print, file=sys.stderr, flush=True), SECONDS_BETWEEN_LINES
            )
    finally:
        SHOWN.reset(outer)


def _lines(label: str, total: int, done: int, say: Callable[[str], None], seconds: float) -> Callable[[int], None]:
    printed_at, printed = time.monotonic(), done

    def advance(count: int) -> None:
        nonlocal done, printed_at, printed
        done, now = done + count, time.monotonic()
        if count and now - printed_at >= seconds:
            line = f"{label}: {done:,}"
            if done <= total:  # which may have been only an estimate
                left = (total - done) * (now - printed_at) / (done - printed)
                line += f" of {total:,}, about {duration(left)} left"
            say(line)
            printed_at, printed = now, done

    return advance


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Within this block, long calls show their progress on stderr. Outside it, the library is silent.

    Example:
        ```python
        with show_progress():
            audit = model.audit()
        ```
    """
    before = SHOWN.set(True)
    try:
        yield
    finally:
        SHOWN.reset(before)


@contextlib.contextmanager
def watched(watch: Callable[[str | None], None]) -> Iterator[None]:
    """`watch` is called after every batch, with a line on the progress or with None. It may raise, to stop the work."""
    before = WATCHER.set(watch)
    try:
        with show_progress():
            yield
    finally:
        WATCHER.reset(before)
