"""The prompts of an audit: given directly, as lines of text, or in a table's `prompt` column."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.concepts import fold
from ecdm_jax.data.tables.reading import TABLE_SUFFIXES, read_lines, read_table
from ecdm_jax.errors import InputError

log = logging.getLogger(__name__)

COLUMN = "prompt"


def gather_prompts(given: Sequence[str], file: str | Path | None) -> list[str]:
    """Each prompt once, in order."""
    prompts = [*given, *([] if file is None else _prompts_in(Path(file)))]
    if not all(prompt.strip() for prompt in prompts):
        raise InputError("A prompt is empty. Write what to draw.")
    spellings: dict[str, str] = {}
    for prompt in prompts:
        if (first := spellings.setdefault(fold(prompt), prompt)) != prompt:
            raise InputError(f"The prompts {first!r} and {prompt!r} would be one class. Audit them separately.")
    return list(spellings.values())


def _prompts_in(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"There is no file of prompts at {path}.")
    if path.suffix.lower() == ".json":
        raise InputError(f"{path} is JSON. Give lines of text, a table or JSON Lines (.jsonl) as `prompt_file`.")
    if path.suffix.lower() not in TABLE_SUFFIXES:
        lines = read_lines(path, COLUMN)
        if lines[0].startswith('{"'):
            raise InputError(f"{path} looks like JSON Lines. Give it the suffix .jsonl.")
        if fold(lines[0]) == COLUMN:
            raise InputError(f"{path} starts with the heading {lines[0]!r}. Remove it, or use the suffix .csv.")
        return lines
    table = read_table(
        path, [COLUMN], "For a prompt on each line and no header, use the suffix .txt.", may_be_alone=True
    )
    column, notes = table.require(COLUMN), list(table.notes)
    if others := [name for name in table.columns if name != column]:
        notes.append(f"These columns of {path.name} are not used: {', '.join(others)}.")
    if blank := table.columns[column].count(""):
        notes.append(f"{blank} row(s) of {path.name} have no prompt.")
    if blank == len(table.numbers):
        raise InputError(f"{path} has no prompt in its column {column!r}.")
    for note in notes:
        log.warning(note)
    return [cell for cell in table.columns[column] if cell]
