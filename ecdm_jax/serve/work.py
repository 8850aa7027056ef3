"""The job that the page is busy with: how far it is, and a way to stop it."""

import contextlib
import threading
from collections.abc import Iterator

from ecdm_jax.runtime.progress import watched


class Cancelled(Exception):
    pass


class Work:
    def __init__(self) -> None:
        self.status = ""  # empty while there is none
        self._stop = threading.Event()

    @contextlib.contextmanager
    def doing(self, title: str) -> Iterator[None]:
        def watch(line: str | None) -> None:
            if self._stop.is_set():
                raise Cancelled("It was cancelled. The same request goes on from where it stopped.")
            if line:
                self.status = f"{title}. {line}"

        self._stop.clear()
        self.status = f"{title}."
        try:
            with watched(watch):
                yield
        finally:
            self.status = ""

    def cancel(self) -> None:
        """It stops at the end of its batch."""
        self._stop.set()
