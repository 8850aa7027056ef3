"""Run one command, and turn a user's mistake into a line or two and exit status 2."""

import argparse
import contextlib
import importlib
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from ecdm_jax import __version__
from ecdm_jax.cli.commands import COMMANDS
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.progress import show_progress
from ecdm_jax.runtime.storage import cache_folder


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, conflict_handler="resolve", **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The result's `run_command` carries out the command. One that takes a config gets the unknown flags too."""
    parser = _Parser(prog="ecdm", description="Read, audit and edit generated images in named concepts.")
    parser.add_argument("--version", action="version", version=f"ecdm-jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            module = importlib.import_module(f"ecdm_jax.cli.commands.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(parser=command, run_command=module.run)
    arguments, unknown = parser.parse_known_args(argv)
    if "config" in arguments:
        arguments.config_flags = unknown
    elif unknown:
        raise InputError(f"Unknown argument {unknown[0]}. See ecdm {arguments.command} --help.")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """`argv` starts with the command's name, and defaults to the process's own arguments."""
    if "jax" not in sys.modules:  # a program that uses JAX itself keeps its settings
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "jax"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("USE_TORCH", "0")  # diffusers would spend seconds on importing an installed PyTorch
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        with _logging_to_stderr(), show_progress(), _memory_advice(arguments.command):
            return arguments.run_command(arguments)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


@contextlib.contextmanager
def _memory_advice(command: str) -> Iterator[None]:
    """XLA has no type of exception for running out of memory, only a status in its message."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|Out of memory", str(error))):
            raise
        advice = "Lower --batch-size, to 1 if need be."
        if command in ("train", "check"):
            advice = "Raise --accumulate, which gives the same result. For ECDM, --gradient-checkpointing saves more."
        if command == "repair":
            advice += " For the training itself, raise --accumulate."
        advice += "\nOn a GPU, close other programs that use it, or set XLA_PYTHON_CLIENT_MEM_FRACTION=0.95."
        raise InputError(f"Out of memory. {advice}") from error


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextlib.contextmanager
def _logging_to_stderr() -> Iterator[None]:
    """Our notes go to stderr, and absl's notices are hidden."""
    logging.getLogger("absl").setLevel(logging.ERROR)
    log, handler = logging.getLogger("ecdm_jax"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
