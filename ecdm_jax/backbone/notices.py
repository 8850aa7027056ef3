"""Hide the notices of transformers and diffusers that say nothing to our users."""

import logging

NOTICES = ("Flax classes are deprecated", "PyTorch was not found")


def _is_news(record: logging.LogRecord) -> bool:
    return not any(notice in record.getMessage() for notice in NOTICES)


def hide_notices(*sources: logging.Filterer) -> None:
    """Each source is a logger or a handler."""
    for source in sources:
        source.addFilter(_is_news)
