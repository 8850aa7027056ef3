"""Progress bars on stderr. They are off until the command line turns them on, so the library stays silent."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

SHOWN = contextvars.ContextVar("progress bars are shown", default=False)


@contextlib.contextmanager
def progress(label: str | None, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. Only the outermost bar is drawn, and none without a label."""
    if label is None or not SHOWN.get():
        yield lambda count: None
        return
    outer = SHOWN.set(False)
    try:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda count: bar.advance(task, count)
    finally:
        SHOWN.reset(outer)
