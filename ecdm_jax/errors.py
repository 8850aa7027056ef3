"""The one exception that stands for a mistake in the input, and the wording of the commonest mistakes."""

import contextlib
import difflib
import math
import sys
from collections.abc import Iterable, Iterator

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
MAX_IMAGES = 20_000  # from one call, which returns them all in memory


class InputError(ValueError):
    """A mistake in the input. The message names the cause. The command line prints it, and exits 2."""


class OutOfResources(InputError):
    """The memory or the disk gave out. The message says what to do. The input is sound, so the command exits 70."""


class Occupied(InputError):
    """A folder holds the results of other work."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    spellings = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}")


def require_range(settings: object, low: float, high: float, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if not (math.isfinite(value) and low <= value <= high):
            allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise InputError(f"{name.replace('_', '-')} is {value}, but must be {allowed}.")


def check_draws(count: int, seed: int) -> None:
    if not 1 <= count <= MAX_IMAGES:
        raise InputError(f"That asks for {count} images. One call makes 1 to {MAX_IMAGES:,}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed is {seed}, but must be from 0 to {2**31 - 1}.")


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise unknown_name("precision", precision, PRECISIONS)


@contextlib.contextmanager
def missing_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'This needs {error.name}. Install it with: pip install "ecdm-jax[{extra}]"') from error


def check_can_train() -> None:
    if sys.platform == "win32":
        raise InputError(
            "Training needs Linux or macOS, because array_record does not work on Windows. There, train under WSL 2.\n"
            "Reading and auditing images need no training."
        )


def first_line(error: BaseException) -> str:
    """A library's own account of a failure, cut to fit in one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
