"""The one exception that stands for a mistake in the input, and the hint that goes with a misspelt name."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause; the command line prints it and exits 2."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    spellings = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}")


def first_line(error: BaseException) -> str:
    """A library's own account of a failure, cut to fit in one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
