"""The user's own folder: images with a table of labels, or a sub-folder for each class with a table of classes."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ecdm_jax.concepts import Labels, fold, spelling_notes
from ecdm_jax.config import Folder
from ecdm_jax.data.datasets.archives import unpacked
from ecdm_jax.data.datasets.dataset import Dataset, DatasetEntry, build_dataset
from ecdm_jax.data.datasets.splits import copies_in_one_split, split_folder, splits_by_folder
from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.data.pictures.layout import REPEATS, SPLIT_NAMES, folder_classes, folders_that_may_name_a_class, is_split
from ecdm_jax.data.pictures.listing import Listing, list_folder, set_aside_note
from ecdm_jax.data.pictures.walking import is_hidden
from ecdm_jax.data.tables.columns import LABELLED_BY, labels_for_words, model_cells, read_concepts
from ecdm_jax.data.tables.joining import IMAGE_COLUMNS, plain_name, rows_by_file
from ecdm_jax.data.tables.limits import check_size
from ecdm_jax.data.tables.reading import TABLE_SUFFIXES, Table, read_table, stacked
from ecdm_jax.errors import InputError

TABLE_STEMS = ("labels", "metadata", "classes")


def dataset(config: Folder) -> Dataset:
    if config.path is None:
        raise InputError("Say where the images are, with `data.path`.")
    image_names = [config.image_column] if config.image_column else IMAGE_COLUMNS
    class_name = config.class_column or "class"
    keys = [*image_names[:1], class_name, *image_names[1:]]
    if config.concept:
        table, root = _table_of_every_image(Path(config.path).expanduser(), keys, config.image_column)
    else:
        table, root = _read_tables(Path(config.path).expanduser(), keys)
    images = table.require(config.image_column) if config.image_column else table.find(*image_names)
    classes = table.require(class_name) if config.class_column else table.find(class_name)
    splits, units = table.find("split"), config.group_by and table.require(config.group_by)
    columns = [table.require(name) for name in config.concept_columns]
    columns = columns or [
        x for x in table.columns if x not in (images, classes, splits, units, table.find(LABELLED_BY))
    ]
    if config.concept:
        vocabulary, labels, notes = labels_for_words(table, columns, parse_concepts(config.concept))
    else:
        vocabulary, labels, notes = read_concepts(table, columns, bool(config.concept_columns), config.exclusive)

    class_names = _class_names(table, classes)
    listing = list_folder(root, classes=set(filter(None, class_names)))
    pairs = _by_name(table, images, listing) if images else _by_folder(table, str(classes), listing)
    check_size(len(pairs), 0, root)
    entries = []
    for index, path in pairs:
        unit = fold(table.columns[units][index]) if units else ""
        name = plain_name(os.path.relpath(path, root))
        entries.append(DatasetEntry(path, unit or name, class_names[index], _split(table, splits, index)))
    entries, about_copies = copies_in_one_split(entries if splits else splits_by_folder(entries, root), root)
    notes += table.notes
    notes += about_copies + _unused(listing, {path for _, path in pairs}, table)
    if classes and (blank := class_names.count(None)):
        notes.append(f"{blank} row(s) have no class. They teach what concepts look like, but not p(c | y).")
    rows = [index for index, _ in pairs]
    vocabulary = dataclasses.replace(vocabulary, classes=tuple(sorted(set(filter(None, class_names)), key=fold)))
    notes += _near_twins(vocabulary.classes)
    by_model, labels = model_cells(table, labels)[rows], Labels(labels.values[rows], labels.known[rows])
    return build_dataset(config, vocabulary, entries, labels, notes, by_model, deduce=not config.concept, root=root)


def _by_name(table: Table, column: str, listing: Listing) -> list[tuple[int, Path]]:
    """A thumbnail or the like is used only if a row gives its very path."""
    written = set(table.columns[column])
    files = {path.relative_to(listing.folder).as_posix(): path for path in listing.image_files}
    usable = {name: path for name, path in files.items() if path not in listing.extras or name in written}
    return rows_by_file(table, column, listing.folder, usable)


def _unused(listing: Listing, used: set[Path], table: Table) -> list[str]:
    notes = []
    if set_aside := {path: reason for path, reason in sorted(listing.extras.items()) if path not in used}:
        notes.append(set_aside_note(set_aside))
    if unlisted := [path for path in listing.pictures if path not in used]:
        notes.append(
            f"{len(unlisted)} image(s) have no row in {table.path.name} and are unused, such as {unlisted[0]}."
        )
    return notes


class _NoTable(InputError):
    """The folder holds no table."""


def _table_of_every_image(path: Path, keys: list[str], image_column: str | None) -> tuple[Table, Path]:
    """Words can label an image that has no row, so each gets one. Its class is its sub-folder, if no table says."""
    try:
        table, root = _read_tables(path, keys)
    except _NoTable:
        root = unpacked(path)
        while len(inside := [x for x in root.iterdir() if not is_hidden(Path(x.name))]) == 1 and inside[0].is_dir():
            root = inside[0]
        table = Table(root, [], {keys[0]: []})
    if not (images := table.require(image_column) if image_column else table.find(keys[0], *keys[2:])):
        return table, root  # a table of classes
    listing = list_folder(root)
    listing.require_pictures()
    listed = {file for _, file in _by_name(table, images, listing)}
    unlisted = [file.relative_to(root).as_posix() for file in listing.pictures if file not in listed]
    names = [*table.columns[images], *unlisted]
    blanks = [""] * (len(names) - len(table.numbers))
    columns = {name: cells + blanks for name, cells in table.columns.items()} | {images: names}
    folders = [PurePosixPath(name.replace("\\", "/")).parts[:-1] for name in names]
    classes = _classes_of_folders(folders)
    found = {
        keys[1]: classes,
        "split": [split_folder(parts, name) or "" for parts, name in zip(folders, classes, strict=True)],
    }
    found = {name: cells for name, cells in found.items() if len(set(cells)) > 1 and not table.find(name)}
    notes = (*table.notes, *spelling_notes(found.get(keys[1], ())))
    sheets = (*table.sheets, *blanks) if table.sheets else ()
    return Table(table.path, table.numbers + [0] * len(blanks), columns | found, sheets, notes), root


def _classes_of_folders(folders: list[tuple[str, ...]]) -> list[str]:
    """A split's name is a class only as the one such name among the folders of images, like `train` beside `bus`."""
    distinct = set(folders)
    innermost = {fold(parts[-1]) for parts in distinct if parts}
    has_such_a_class = len(innermost) > 1 and sum(map(is_split, innermost)) == 1

    def without_splits(parts: tuple[str, ...]) -> Path:
        kept = [name for name in parts if not is_split(name) and name != "/"]
        if has_such_a_class and parts and is_split(parts[-1]) and _has_siblings(parts, distinct):
            kept.append(parts[-1])
        return Path(*kept, "image")

    paths = {parts: without_splits(parts) for parts in distinct}
    return [name or "" for name in folder_classes(Path(), [paths[parts] for parts in folders])]


def _has_siblings(folder: tuple[str, ...], folders: set[tuple[str, ...]]) -> bool:
    return any(other[:-1] == folder[:-1] for other in folders - {folder, ()})


def _table_in(folder: Path) -> Path | None:
    tables = sorted(p for p in folder.iterdir() if p.suffix.lower() in TABLE_SUFFIXES and not is_hidden(Path(p.name)))
    for stem in TABLE_STEMS:
        if named := [path for path in tables if path.stem.lower() == stem]:
            tables = named
            break
    if len(tables) > 1:
        names = " and ".join(path.name for path in tables[:3])
        raise InputError(f"{folder} holds several tables, {names}. Give the one to use as `data.path`.")
    return tables[0] if tables else None


def _read_tables(path: Path, keys: list[str]) -> tuple[Table, Path]:
    """The table and the folder that its file names start from. Hugging Face has a table in each split's folder."""
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return _read(path, keys), path.parent
    root = unpacked(path)
    if found := _table_in(root):
        return _read(found, keys), root
    folders = sorted(sub for sub in root.iterdir() if sub.is_dir() and not is_hidden(Path(sub.name)))
    parts = [_read(found, keys) for sub in folders if sub.name.lower() in SPLIT_NAMES and (found := _table_in(sub))]
    if parts:
        return _joined(root, parts, keys), root
    if len(folders) == 1:
        return _read_tables(folders[0], keys)
    raise _NoTable(
        f"{root} has no table of labels. Add labels.csv, with a column 'image' and one for each concept.\n"
        'Or name the concepts in words, such as "a hat", with `data.concept`.'
    )


def _read(path: Path, keys: list[str]) -> Table:
    """In a workbook that has a row for each image, a sheet without images, such as a list of classes, is no part."""
    table, images = read_table(path, keys), [keys[0], *keys[2:]]
    return read_table(path, images) if len(set(table.sheets)) > 1 and table.find(*images) else table


def _joined(root: Path, parts: list[Table], keys: list[str]) -> Table:
    def from_root(part: Table) -> Table:
        split = part.path.parent.name
        columns = part.columns | {part.find("split") or "split": [split] * len(part.numbers)}
        if images := part.find(keys[0], *keys[2:]):
            columns[images] = [cell and f"{split}/{cell}" for cell in part.columns[images]]
        return part._replace(columns=columns)

    return stacked(root / "*" / parts[0].path.name, [from_root(part) for part in parts])


def _class_names(table: Table, column: str | None) -> list[str | None]:
    """Each row's class, in one spelling however the rows differ."""
    cells = table.columns[column] if column else [""] * len(table.numbers)
    spellings = {fold(cell): " ".join(cell.split()) for cell in reversed(cells)}
    return [spellings[fold(cell)] or None for cell in cells]


def _near_twins(classes: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    pairs = [(first.setdefault(re.sub(r"\W", "", fold(name)), name), name) for name in classes]
    return [f"{a!r} and {b!r} are two classes. If they are one, spell them alike." for a, b in pairs if a != b]


def _split(table: Table, column: str | None, index: int) -> str | None:
    if not column or not (cell := table.columns[column][index]):
        return None
    if fold(cell) not in SPLIT_NAMES:
        raise table.error(index, column, f"{cell!r} is not train, calibration (or validation) or test.")
    return SPLIT_NAMES[fold(cell)]


def _by_folder(table: Table, column: str, listing: Listing) -> list[tuple[int, Path]]:
    """Each image takes the row of the class that its sub-folder names."""
    rows: dict[str, int] = {}
    for index, cell in enumerate(table.columns[column]):
        if (first := rows.setdefault(fold(cell), index)) != index:
            cause = f"{cell!r} is also in {table.row(first)}. With no 'image' column, each class has one row."
            raise table.error(index, column, cause + " Name yours with `data.image_column`.")
    folders = zip(folders_that_may_name_a_class(listing.folder, listing.pictures), listing.pictures, strict=True)
    named = (([fold(x) for part in parts for x in (part, REPEATS.sub("", part))], path) for parts, path in folders)
    pairs = [(rows[name], path) for parts, path in named if (name := next((p for p in parts if p in rows), None))]
    if not pairs:
        raise InputError(f"{table.path} has no 'image' column, and no sub-folder of images is named after its classes.")
    return pairs
