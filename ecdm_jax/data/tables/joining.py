"""Joins a table's rows to image files, however its tool wrote their names."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from ecdm_jax.concepts import fold
from ecdm_jax.data.tables.columns import ANNOTATION
from ecdm_jax.data.tables.reading import Table
from ecdm_jax.runtime.outputs import printable_name

IMAGE_COLUMNS = ("image", "file_name", "filename", "file", "image_path", "path")
ELSEWHERE = re.compile(r"/|[a-zA-Z]:/|\w+://")  # starts a path on another machine, or a URL
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # that Label Studio gives to an uploaded file
NUMBER = re.compile(r"0*([0-9]+)(\.0)?")  # a spreadsheet makes 4, or 4.0, of 0004


def plain_name(name: str) -> str:
    """In any letter case, with either slash, and without the spaces that a table's cell loses."""
    parts = PurePosixPath(unicodedata.normalize("NFC", printable_name(name)).casefold().replace("\\", "/")).parts
    return str(PurePosixPath(*(part.strip() for part in parts)))


class FileNames:
    """Finds what a cell names. `files` has each file's own name, such as its path from a root, and where it lies.

    `cells` are all those of the table.
    """

    def __init__(self, files: dict[str, Path], cells: Sequence[str] = ()) -> None:
        self.files, self._cells = files, cells

    def fitting(self, cell: str) -> list[str]:
        """The path as written, else in any letter case, else the end of a whole path, else a bare name or a number."""
        written = PurePosixPath(cell := cell.replace("\\", "/"))
        if str(written) in self.files:
            return [str(written)]
        name = plain_name(cell)
        namesakes = self._by_name.get(plain_name(written.name), [])
        ending = [each for each in namesakes if plain_name(str(self.files[each].resolve())).endswith(f"/{name}")]
        if found := self._by_path.get(name) or ending:
            return found
        if len(written.parts) > 1 and not ELSEWHERE.match(cell):
            return []
        url = PurePosixPath(unquote(cell.replace("?d=", "/").partition("?")[0]))
        if self._names_its_folder(PurePosixPath(name)) and not UPLOAD_PREFIX.match(url.name):
            stems = [
                each
                for each in namesakes
                if plain_name(self.files[each].parent.name) == PurePosixPath(name).parent.name
            ]
            return self._by_tail(written) or self._by_tail(url) or stems
        uploaded = self._by_upload.get(_as_uploaded(UPLOAD_PREFIX.sub("", url.name)), [])
        numbered = self._by_number.get(number[1], []) if (number := NUMBER.fullmatch(cell)) else []
        return self._by_ending(written) or self._by_ending(url) or uploaded or numbered

    def _by_ending(self, written: PurePosixPath) -> list[str]:
        return self._by_tail(written) or self._by_name.get(plain_name(written.name), [])

    def _by_tail(self, written: PurePosixPath) -> list[str]:
        tails = (plain_name("/".join(written.parts[start:])) for start in range(1, len(written.parts)))
        return next((self._by_path[tail] for tail in tails if tail in self._by_path), [])

    def _names_its_folder(self, path: PurePosixPath) -> bool:
        """Whether its folder is one of ours, or lies beside one. A namesake in another folder is then another image."""
        return path.parent.name in self._folders or path.parent.parent in self._roots

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {PurePosixPath(name).parent.name for name in self._by_path} - {""}

    @functools.cached_property
    def _roots(self) -> set[PurePosixPath]:
        """Where the table has our folders."""
        paths = (PurePosixPath(plain_name(cell)) for cell in self._cells)
        return {path.parent.parent for path in paths if len(path.parts) > 2 and path.parent.name in self._folders}

    @functools.cached_property
    def _by_path(self) -> dict[str, list[str]]:
        return _index((plain_name(name), name) for name in self.files)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return _index((plain_name(bare), name) for name, path in self.files.items() for bare in (path.name, path.stem))

    @functools.cached_property
    def _by_upload(self) -> dict[str, list[str]]:
        return _index((_as_uploaded(path.name), name) for name, path in self.files.items())

    @functools.cached_property
    def _by_number(self) -> dict[str, list[str]]:
        return _index((found[1], name) for name, path in self.files.items() if (found := NUMBER.fullmatch(path.stem)))


def rows_by_file(table: Table, column: str, root: Path, exact: dict[str, Path]) -> list[tuple[int, Path]]:
    """`exact` holds the files, by their paths from `root`. A row that fits none gets the path that it names."""
    names = FileNames(exact, table.columns[column])

    def files_named(cell: str) -> list[Path]:
        if Path(cell).is_absolute() and Path(cell).is_file():
            return [exact.get(os.path.relpath(cell, root), Path(cell))]
        return [exact[name] for name in names.fitting(cell)]

    compared = [
        cells for name, cells in table.columns.items() if name != column and not ANNOTATION.fullmatch(fold(name))
    ]
    rows: dict[Path, int] = {}
    for index, cell in enumerate(table.columns[column]):
        if not cell:
            raise table.error(index, column, "the file name is empty.")
        if len(matches := files_named(name := cell.replace("\\", "/"))) > 1:
            raise table.error(index, column, f"{cell!r} fits both {matches[0]} and {matches[1]}. Write its path.")
        first = rows.setdefault(matches[0] if matches else root / name.lstrip("/"), index)
        if first != index and any(fold(cells[first]) != fold(cells[index]) for cells in compared):
            raise table.error(index, column, f"{cell!r} is also in {table.row(first)}, with other values.")
    return [(index, path) for path, index in rows.items()]


def _as_uploaded(name: str) -> str:
    """A web server turns spaces into underscores, and drops other signs."""
    return re.sub(r"[^-\w.]", "", plain_name(name).replace(" ", "_"))


def _index(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for key, name in dict.fromkeys(pairs):
        index.setdefault(key, []).append(name)
    return index
