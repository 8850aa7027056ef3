"""The tables of `labels`: a few labelled images, for concepts that are otherwise given as words."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from ecdm_jax.concepts import Labels, Vocabulary, fold
from ecdm_jax.data.datasets.namesakes import check_namesakes
from ecdm_jax.data.pictures.listing import list_folder
from ecdm_jax.data.tables.columns import LABELLED_BY, labels_for_words, matching_columns, model_cells, read_concepts
from ecdm_jax.data.tables.joining import IMAGE_COLUMNS, rows_by_file
from ecdm_jax.data.tables.reading import Table, read_table
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.places import path_at

log = logging.getLogger(__name__)

CHOSEN_AS, UNCERTAIN = "chosen as", "uncertain"  # a column of the tables that we write, and one of its values


@dataclasses.dataclass(frozen=True)
class Labelled:
    pictures: list[Path]
    labels: Labels
    fair: Bool[np.ndarray, " pictures"]  # not chosen for being hard, so fit for measuring accuracy


@dataclasses.dataclass(frozen=True)
class LabelTable:
    table: Table
    image_column: str
    vocabulary: Vocabulary  # of its columns
    labels: Labels

    @classmethod
    def read(cls, path: Path, words: Vocabulary) -> "LabelTable":
        """The columns that are named after `words`. With no words, every column that can be a concept is one."""
        if not path.is_file():
            raise InputError(f"There is no table of labels at {path}.")
        table = read_table(path, IMAGE_COLUMNS)
        images = str(table.find(*IMAGE_COLUMNS))
        others = (images, *map(table.find, ("class", "split", CHOSEN_AS, LABELLED_BY)))
        columns = [name for name in table.columns if name not in others]
        if not any(cell for name in columns for cell in table.columns[name]):
            raise InputError(f"{path} has no label yet. Fill in some cells with 1 or 0.")
        if words.concepts:
            vocabulary, labels, notes = labels_for_words(table, columns, words)
        else:
            vocabulary, labels, notes = read_concepts(table, columns, False, ())
        if not (known := labels.known & ~model_cells(table, labels)).any():
            names = ", ".join(map(repr, vocabulary.concepts[:6]))
            raise InputError(f"{path} has no label for {names}. {' '.join(notes[:1])}".strip())
        for note in table.notes:
            log.warning(note)
        for note in notes:
            log.info(note)
        return cls(table, images, vocabulary, Labels(labels.values * known, known))

    def rows(self, folders: Sequence[Path]) -> dict[Path, int]:
        """Each labelled image's row. Its path starts from the table's folder, or from one of `folders`."""
        labelled = np.flatnonzero(self.labels.known.any(1)).tolist()
        table = self.table.only(labelled)
        pairs, root = files_of_rows(table, self.image_column, [table.path.parent, *folders], folders)
        check_namesakes(table, self.image_column, pairs, root, folders)
        return {path.resolve(): labelled[index] for index, path in pairs}


def files_of_rows(
    table: Table, column: str, roots: Sequence[Path], folders: Sequence[Path]
) -> tuple[list[tuple[int, Path]], Path]:
    """Each row with its file, and the first of `roots` from which most paths start. `folders` are those being read."""
    cells = [_whole(cell, table.path.parent) for cell in table.columns[column]]
    table, written = table._replace(columns=table.columns | {column: cells}), [x.replace("\\", "/") for x in cells]
    if any("/" in name for name in written):  # they may start with the folder's own name
        roots = [*roots, *(folder.resolve().parent for folder in folders)]
    found = {root: sum((root / name).is_file() for name in written) for root in roots}
    if found[root := max(found, key=found.__getitem__)] == len(written):
        files = {name: root / name for name in written}
    else:  # the names may be bare, or in another letter case
        root = root if found[root] or not folders else folders[0]
        files = {path.relative_to(root).as_posix(): path for path in list_folder(root).image_files}
    pairs = rows_by_file(table, column, root, files)
    if missing := [index for index, path in pairs if not path.is_file()]:
        more = f", nor for {len(missing) - 1} more row(s)" if len(missing) > 1 else ""
        cause = f"there is no file {written[missing[0]]!r} beside the table or in the folder being read{more}."
        raise table.error(missing[0], column, cause)
    return pairs, root


def _whole(cell: str, folder: Path) -> str:
    """In a table that we wrote, a path may start from a user's folder."""
    return str(path_at(folder, cell)) if cell.startswith(("~/", "local:")) else cell


def table_vocabulary(tables: Sequence[LabelTable]) -> Vocabulary:
    """The concepts of all the tables, in the spelling of the first that has each."""
    names = {fold(name): name for table in reversed(tables) for name in table.vocabulary.concepts}
    concepts = dict.fromkeys(names[fold(name)] for table in tables for name in table.vocabulary.concepts)
    return Vocabulary(tuple(concepts), groups=tables[0].vocabulary.groups)


def gather_labels(tables: Sequence[LabelTable], vocabulary: Vocabulary, folders: Sequence[Path]) -> Labelled:
    """Join the tables by image. They may not contradict each other."""
    cells: dict[Path, np.ndarray] = {}
    unfair = set()
    for each in tables:
        table, reasons = each.table, each.table.find(CHOSEN_AS)
        values = np.where(each.labels.known, each.labels.values, np.nan)
        columns = matching_columns(each.vocabulary, vocabulary)
        for picture, index in each.rows(folders).items():
            row = cells.setdefault(picture, np.full(len(vocabulary.concepts), np.nan))
            for k, j in columns.items():
                if abs(row[k] - values[index, j]) > 0:
                    raise table.error(index, each.vocabulary.concepts[j], "an earlier table gives another label.")
                row[k] = np.fmax(row[k], values[index, j])
            if reasons and fold(table.columns[reasons][index]) == UNCERTAIN:
                unfair.add(picture)
    pictures = sorted(cells)  # the order of the rows changes nothing
    values = np.array([cells[picture] for picture in pictures], np.float32)
    labels = Labels(np.nan_to_num(values), ~np.isnan(values))
    return Labelled(pictures, labels, np.array([picture not in unfair for picture in pictures]))
