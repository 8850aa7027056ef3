"""Run one command, and turn a user's mistake into a line or two and exit status 2."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence

from ecdm_jax.cli.flags import build_parser
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import progress


def main(argv: Sequence[str] | None = None) -> int:
    """`argv` starts with the command's name, and defaults to the process's own arguments."""
    try:
        arguments, flags = build_parser().parse_known_args(argv)
        with _speaking(), _memory_advice(arguments.command):
            if arguments.command in ("train", "check"):
                from ecdm_jax.cli import training

                return getattr(training, arguments.command)(arguments, flags)
            if flags:
                raise InputError(f"Unknown argument {flags[0]}. See ecdm {arguments.command} --help.")
            from ecdm_jax.cli import jobs, reviews, words

            if arguments.command in ("interpret", "audit") and words.given(arguments):
                return getattr(words, arguments.command)(arguments)
            name = arguments.command.replace("-", "_")
            return getattr(reviews if hasattr(reviews, name) else jobs, name)(arguments)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


@contextlib.contextmanager
def _memory_advice(command: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|Out of memory", str(error))):
            raise
        advice = "Lower --batch-size, to 1 if need be."
        if command in ("train", "check"):
            advice = (
                "Lower --batch-size, or keep it and raise --accumulate. For ECDM, --gradient-checkpointing saves more."
            )
        raise InputError(f"Out of memory. {advice}") from error


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextlib.contextmanager
def _speaking() -> Iterator[None]:
    """Our notes and progress bars go to stderr, and the libraries' chatter goes nowhere."""
    if "jax" not in sys.modules:  # the process is ours
        os.environ.setdefault("USE_TORCH", "0")  # diffusers would spend seconds on importing an installed PyTorch
    logging.getLogger("absl").setLevel(logging.ERROR)
    log, handler = logging.getLogger("ecdm_jax"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    shown = progress.SHOWN.set(True)
    try:
        yield
    finally:
        progress.SHOWN.reset(shown)
        log.removeHandler(handler)
        log.propagate = True
