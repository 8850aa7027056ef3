"""The user's own folder: images with a table of labels, or a sub-folder for each class with a table of classes."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ecdm_jax.concepts import Labels, fold
from ecdm_jax.config import Folder
from ecdm_jax.data.archives import unpacked
from ecdm_jax.data.columns import LABELLED_BY, labels_for_words, model_cells, read_concepts
from ecdm_jax.data.dataset import Dataset, Entry, build_dataset, check_size
from ecdm_jax.data.images import images_under, is_hidden, pictures_under
from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.data.tables import Table, read_table
from ecdm_jax.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
TABLE_STEMS = ("labels", "metadata", "classes")
IMAGE_COLUMNS = ("image", "file_name", "filename", "file", "image_path", "path")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("calibration", "validation", "valid", "val", "dev"), "calibration"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def dataset(config: Folder) -> Dataset:
    if config.path is None:
        raise InputError("Say where the images are: --data.path FOLDER.")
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

    files = images_under(root)
    by_path = {path.relative_to(root).as_posix(): path for path in files}
    class_names = _class_names(table, classes)
    pairs = rows_by_file(table, images, root, by_path) if images else _by_folder(table, str(classes), root, files)
    check_size(len(pairs), 0, root)
    entries = []
    for index, path in pairs:
        unit = fold(table.columns[units][index]) if units else ""
        name = _plain(os.path.relpath(path, root))
        entries.append(Entry(path, unit or name, class_names[index], _split(table, splits, index)))
    if unlisted := sorted(set(files) - {path for _, path in pairs}):
        notes.append(
            f"{len(unlisted)} image(s) have no row in {table.path.name} and are unused, such as {unlisted[0]}."
        )
    if classes and (blank := class_names.count(None)):
        notes.append(f"{blank} row(s) have no class. They teach what concepts look like, but not p(c | y).")
    rows = [index for index, _ in pairs]
    vocabulary = dataclasses.replace(vocabulary, classes=tuple(sorted(set(filter(None, class_names)), key=fold)))
    notes += _near_twins(vocabulary.classes)
    by_model, labels = model_cells(table, labels)[rows], Labels(labels.values[rows], labels.known[rows])
    built = build_dataset(config, vocabulary, entries, labels, notes, by_model, deduce=not config.concept)
    return dataclasses.replace(built, root=root)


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
    files = {file.relative_to(root).as_posix(): file for file in pictures_under(root)}
    if not files:
        raise InputError(f"The folder {root} holds no images.")
    listed = {file for _, file in rows_by_file(table, images, root, files)}
    names = [*table.columns[images], *(name for name, file in files.items() if file not in listed)]
    blanks = [""] * (len(names) - len(table.numbers))
    columns = {name: cells + blanks for name, cells in table.columns.items()} | {images: names}
    folders = [PurePosixPath(name.replace("\\", "/")).parts[:-1] for name in names]
    found = {
        keys[1]: [next((x for x in parts if fold(x) not in SPLIT_NAMES), "") for parts in folders],
        "split": [next((x for x in parts if fold(x) in SPLIT_NAMES), "") for parts in folders],
    }
    columns |= {name: cells for name, cells in found.items() if len(set(cells)) > 1 and not table.find(name)}
    return Table(table.path, table.numbers + [0] * len(blanks), columns), root


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _table_in(folder: Path) -> Path | None:
    tables = sorted(p for p in folder.iterdir() if p.suffix.lower() in TABLE_SUFFIXES and not is_hidden(Path(p.name)))
    for stem in TABLE_STEMS:
        if named := [path for path in tables if path.stem.lower() == stem]:
            tables = named
            break
    if len(tables) > 1:
        names = " and ".join(path.name for path in tables[:3])
        raise InputError(f"{folder} holds several tables, {names}. Give the one to use as --data.path.")
    return tables[0] if tables else None


def _read_tables(path: Path, keys: list[str]) -> tuple[Table, Path]:
    """The table and the folder that its file names start from. Hugging Face has a table in each split's folder."""
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, keys), path.parent
    root = unpacked(path)
    if found := _table_in(root):
        return read_table(found, keys), root
    folders = sorted(sub for sub in root.iterdir() if sub.is_dir() and not is_hidden(Path(sub.name)))
    parts = [
        read_table(found, keys) for sub in folders if sub.name.lower() in SPLIT_NAMES and (found := _table_in(sub))
    ]
    if parts:
        return _joined(root, parts, keys), root
    if len(folders) == 1:
        return _read_tables(folders[0], keys)
    raise _NoTable(
        f"{root} has no table of labels. Add labels.csv, with a column 'image' and one for each concept.\n"
        'Or name the concepts in words, as in --data.concept "a hat" "smiling".'
    )


def _joined(root: Path, parts: list[Table], keys: list[str]) -> Table:
    names = {fold(name): name for name in [*(name for part in parts for name in part.columns), "split"]}
    joined = Table(root / "*" / parts[0].path.name, [], {name: [] for name in names.values()})
    for part in parts:
        split, count = part.path.parent.name, len(part.numbers)
        own = {fold(name): cells for name, cells in part.columns.items()} | {"split": [split] * count}
        if images := part.find(keys[0], *keys[2:]):
            own[fold(images)] = [cell and f"{split}/{cell}" for cell in part.columns[images]]
        joined.numbers.extend(part.numbers)
        for folded, name in names.items():
            joined.columns[name].extend(own.get(folded, [""] * count))
    return joined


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


def _index(pairs: Iterable[tuple[str, Path]]) -> dict[str, list[Path]]:
    index: dict[str, list[Path]] = {}
    for name, path in pairs:
        index.setdefault(name, []).append(path)
    return index


def rows_by_file(table: Table, column: str, root: Path, exact: dict[str, Path]) -> list[tuple[int, Path]]:
    """Join by name: the path as written, else in any letter case, else a bare name or stem that only one file has.

    `exact` holds the files, by their paths from `root`.
    """
    by_path = _index((_plain(name), path) for name, path in exact.items())
    by_name = _index((_plain(name), path) for path in exact.values() for name in (path.name, path.stem))
    rows: dict[Path, int] = {}
    for index, cell in enumerate(table.columns[column]):
        if not cell:
            raise table.error(index, column, "the file name is empty.")
        written = PurePosixPath(cell.replace("\\", "/"))
        matches = [exact[str(written)]] if str(written) in exact else by_path.get(_plain(str(written)), [])
        if written.is_absolute() and Path(written).is_file():
            matches = [exact.get(os.path.relpath(written, root), Path(written))]
        if not matches and (len(written.parts) == 1 or re.match(r"/|[a-zA-Z]:/", str(written))):
            tails = (_plain("/".join(written.parts[start:])) for start in range(1, len(written.parts)))
            matches = next((by_path[tail] for tail in tails if tail in by_path), by_name.get(_plain(written.name), []))
        if len(matches) > 1:
            raise table.error(index, column, f"{cell!r} fits both {matches[0]} and {matches[1]}. Write its path.")
        path = matches[0] if matches else root / str(written).lstrip("/")
        first = rows.setdefault(path, index)
        if any(fold(cells[first]) != fold(cells[index]) for name, cells in table.columns.items() if name != column):
            raise table.error(index, column, f"{cell!r} is also in row {table.numbers[first]}, with other values.")
    return [(index, path) for path, index in rows.items()]


def _by_folder(table: Table, column: str, root: Path, files: list[Path]) -> list[tuple[int, Path]]:
    """Each image takes the row of the class that its sub-folder names."""
    rows: dict[str, int] = {}
    for index, cell in enumerate(table.columns[column]):
        if (first := rows.setdefault(fold(cell), index)) != index:
            cause = f"{cell!r} is also in row {table.numbers[first]}. With no 'image' column, each class has one row."
            raise table.error(index, column, cause + " Name yours with --data.image-column.")
    named = ((map(fold, path.relative_to(root).parts[:-1]), path) for path in files)
    pairs = [(rows[name], path) for parts, path in named if (name := next((p for p in parts if p in rows), None))]
    if not pairs:
        raise InputError(f"{table.path} has no 'image' column, and no sub-folder of images is named after its classes.")
    return pairs
