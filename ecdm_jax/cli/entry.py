"""Run one command, and turn whatever stops it into a message and an exit status.

Only the standard library is imported before `main` starts, so that a broken installation is reported as a crash too.
"""

import contextlib
import errno
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence

from ecdm_jax.errors import InputError, OutOfResources

BAD_INPUT, CRASHED, INTERRUPTED = 2, 70, 130  # 1 and 3 are an audit's verdicts. 70 is EX_SOFTWARE of sysexits.h
ARGUMENT = re.compile(r"(?<![\w'/])`([a-z][a-z_.]*)`")  # not inside a quoted name or a path
BAD_PATH = (
    errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS, errno.ELOOP,
    errno.ENAMETOOLONG,
)  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    """`argv` starts with the command's name, and defaults to the process's own arguments."""
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()  # here, where a failure to write can still be reported
        return status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except SystemExit as stop:
        if stop.code != 1 and not isinstance(stop.code, str):  # --help, or a signal
            raise
        return _report(stop)
    except Exception as error:
        return _report(error)


def is_bad_input(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in BAD_PATH
    return isinstance(error, InputError) and not isinstance(error, OutOfResources)


def _run(argv: Sequence[str]) -> int:
    from ecdm_jax.cli.parsing import parse
    from ecdm_jax.runtime.allocator import collect_garbage_seldom, keep_freed_memory
    from ecdm_jax.runtime.progress import show_progress
    from ecdm_jax.runtime.storage import cache_folder

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for a file's name that is not UTF-8
    if "jax" not in sys.modules:  # a program that uses JAX itself keeps its settings
        keep_freed_memory()
        collect_garbage_seldom()
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "jax"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("USE_TORCH", "0")  # diffusers would spend seconds on importing an installed PyTorch
    typed = {found[1]: found[0] for word in argv for found in ARGUMENT.finditer(word)}  # the user's text stays as it is
    with _naming_flags(typed):
        call = parse(argv)
    flags = call.flags | typed
    with _naming_flags(flags), _logging_to_stderr(flags), show_progress(), _memory_advice(call.name):
        return call.run(call.arguments)


def with_flags(message: str, flags: Mapping[str, str]) -> str:
    """Messages name arguments as Python does, in backticks. `flags` has those that are not spelled alike here."""
    return ARGUMENT.sub(lambda found: flags.get(found[1], "--" + found[1].replace("_", "-")), message)


@contextlib.contextmanager
def _naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (with_flags(str(error), flags),)
        raise


def _report(error: BaseException) -> int:
    """A line or two where the message says it all, and otherwise the traceback. Returns the exit status."""
    with contextlib.suppress(OSError):  # stderr may be the very pipe that broke
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.errno):
            print(f"Error: {error}", file=sys.stderr)
        else:
            traceback.print_exception(error)
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and change the status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return BAD_INPUT if is_bad_input(error) else CRASHED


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
        raise OutOfResources(f"Out of memory. {advice}") from error


class _Formatter(logging.Formatter):
    def __init__(self, flags: Mapping[str, str]) -> None:
        super().__init__()
        self.flags = flags

    def format(self, record: logging.LogRecord) -> str:
        message = with_flags(record.getMessage(), self.flags)
        return f"Warning: {message}" if record.levelno >= logging.WARNING else message


@contextlib.contextmanager
def _logging_to_stderr(flags: Mapping[str, str]) -> Iterator[None]:
    """Our notes go to stderr, and absl's notices are hidden."""
    logging.getLogger("absl").setLevel(logging.ERROR)
    log, handler = logging.getLogger("ecdm_jax"), logging.StreamHandler()
    handler.setFormatter(_Formatter(flags))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True
