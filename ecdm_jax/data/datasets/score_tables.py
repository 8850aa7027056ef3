"""The tables of `scores`: a row for each image, and a column of numbers from 0 to 1 for each concept."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.data.datasets.label_tables import files_of_rows
from ecdm_jax.data.pictures.listing import list_folder
from ecdm_jax.data.tables.columns import BOOKKEEPING, UNKNOWN, matching_columns, number_or_answer
from ecdm_jax.data.tables.joining import IMAGE_COLUMNS
from ecdm_jax.data.tables.reading import Table, read_table
from ecdm_jax.errors import InputError, unknown_name

log = logging.getLogger(__name__)

HINT = "It needs a column of file names, and one of numbers from 0 to 1 for each concept."
SETTINGS = {"class", "split", "seed", "model", "steps", "guidance", "negative prompt"}


@dataclasses.dataclass(frozen=True)
class ScoreTable:
    """`scores` has NaN for a blank cell."""

    table: Table
    image_column: str
    vocabulary: Vocabulary
    scores: Float[np.ndarray, "rows concepts"]

    @classmethod
    def read(cls, path: Path, words: Vocabulary) -> "ScoreTable":
        """The columns that are named after `words`. With no words, every column that holds a number is a concept."""
        if not path.is_file():
            raise InputError(f"There is no table of scores at {path}.")
        table = read_table(path, IMAGE_COLUMNS, hint=HINT)
        images = str(table.find(*IMAGE_COLUMNS))
        others = Vocabulary(tuple(name for name in table.columns if name != images))
        vocabulary = words if words.concepts else _concepts_in(table, others.concepts)
        columns = matching_columns(others, vocabulary)
        for name in (name for k, name in enumerate(vocabulary.concepts) if k not in columns):
            raise InputError(f"{path} has no scores of a concept. {unknown_name('column', name, others.concepts)}")
        for note in table.notes:
            log.warning(note)
        scores = [_scores(table, others.concepts[columns[k]]) for k in range(len(vocabulary.concepts))]
        return cls(table, images, vocabulary, np.array(scores).T)


def _concepts_in(table: Table, columns: Sequence[str]) -> Vocabulary:
    def holds_scores(column: str) -> bool:
        is_setting = fold(column) in SETTINGS or BOOKKEEPING.fullmatch(fold(column))
        return not is_setting and any(number_or_answer(x.casefold()) is not None for x in table.columns[column])

    if not (concepts := tuple(filter(holds_scores, columns))):
        raise InputError(f"{table.path} has no column of scores. {HINT}")
    if unused := [column for column in columns if column not in concepts]:
        log.info("These columns of %s are taken for no concept: %s.", table.path.name, ", ".join(unused))
    return Vocabulary(concepts)


def _scores(table: Table, column: str) -> list[float]:
    scores = []
    for index, cell in enumerate(table.columns[column]):
        number = np.nan if cell.casefold() in UNKNOWN else number_or_answer(cell.casefold())
        if number is None or number < 0 or number > 1:
            cause = f"{cell!r} is not a score from 0 to 1. Convert the column, or name the others with `concepts`."
            raise table.error(index, column, cause)
        scores.append(number)
    if np.isnan(scores).all():
        raise InputError(f"{table.path}: the column {column!r} is blank.")
    return scores


def scores_by_file(tables: Sequence[ScoreTable], folders: Sequence[Path]) -> dict[Path, np.ndarray]:
    """A table is of the folder that it lies in. With one for each, it is of that with its name, or in its place."""
    scores: dict[Path, np.ndarray] = {}
    for place, each in enumerate(tables):
        own = [folder for folder in folders if each.table.path.resolve().is_relative_to(folder.resolve())]
        if not own and len(tables) == len(folders):
            names = {fold(folder.resolve().name): folder for folder in folders}
            own = [
                names.get(fold(each.table.path.stem), folders[place]) if len(names) == len(folders) else folders[place]
            ]
        for index, path in _rows(each, own or folders):
            earlier = scores.setdefault(path.resolve(), each.scores[index])
            if not np.array_equal(earlier, each.scores[index], equal_nan=True):
                raise each.table.error(index, each.image_column, "an earlier table gives this image other scores.")
    for folder in folders:
        if not any(path.resolve() in scores for path in list_folder(folder).pictures):
            raise InputError(f"No row of the scores is of an image in {folder}. Give a table for each folder.")
    return scores


def _rows(scores: ScoreTable, folders: Sequence[Path]) -> list[tuple[int, Path]]:
    table, column = scores.table, scores.image_column
    first = table.columns[column][0].replace("\\", "/")
    if len(fitting := {(x / first).resolve() for x in folders if (x / first).is_file()}) > 1:
        both = " and ".join(map(str, sorted(fitting)[:2]))
        raise table.error(0, column, f"{first!r} fits both {both}. Write its folder too, or give a table for each.")
    return files_of_rows(table, column, [*folders, table.path.parent], folders)[0]
