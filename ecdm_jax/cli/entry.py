"""Run one command, and turn a user's mistake into a line or two and exit status 2."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence

from ecdm_jax import progress
from ecdm_jax.cli.arguments import build_parser
from ecdm_jax.errors import InputError
from ecdm_jax.storage import cache_folder


def main(argv: Sequence[str] | None = None) -> int:
    """`argv` starts with the command's name, and defaults to the process's own arguments."""
    try:
        arguments, flags = build_parser().parse_known_args(argv)
        with _speaking():
            if arguments.command in ("train", "check"):
                from ecdm_jax.cli import training

                return getattr(training, arguments.command)(arguments, flags)
            if flags:
                raise InputError(f"Unknown argument {flags[0]}. See ecdm {arguments.command} --help.")
            from ecdm_jax.cli import jobs

            return getattr(jobs, arguments.command)(arguments)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextlib.contextmanager
def _speaking() -> Iterator[None]:
    """Our notes and progress bars go to stderr, and the libraries' chatter goes nowhere."""
    if "jax" not in sys.modules:  # the process is ours
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "jax"))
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
