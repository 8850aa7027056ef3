"""Import transformers and diffusers quickly, and without the notices that say nothing to our users."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

NOTICES = ("Flax classes are deprecated", "PyTorch was not found")


def _is_news(record: logging.LogRecord) -> bool:
    return not any(notice in record.getMessage() for notice in NOTICES)


def hide_notices(*sources: logging.Filterer) -> None:
    """Each source is a logger or a handler."""
    for source in sources:
        source.addFilter(_is_news)


@contextlib.contextmanager
def heeding_use_torch() -> Iterator[None]:
    """Both spend seconds on importing an installed PyTorch, even where USE_TORCH=0 says not to. This hides it."""
    if os.environ.get("USE_TORCH") != "0" or "torch" in sys.modules:
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        sys.modules.pop("torch", None)
