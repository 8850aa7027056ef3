"""Tables of text from CSV, Excel and JSON Lines files, with each row's number as the user sees it."""

import csv
import io
import itertools
import json
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ecdm_jax.concepts import fold
from ecdm_jax.data.dataset import MAX_ROWS, check_size
from ecdm_jax.errors import InputError, first_line, unknown_name

Row = tuple[int, list[str]]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
HEADER_WITHIN = 50  # rows; above the header there may be a title and notes
RENAME = "If yours has another name, give it with --data.image-column or --data.class-column."


class Table(NamedTuple):
    path: Path
    numbers: list[int]
    columns: dict[str, list[str]]

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, however it is spelled there."""
        spellings = {fold(column): column for column in self.columns}
        return next((spellings[fold(name)] for name in names if fold(name) in spellings), None)

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.path}: {unknown_name('column', name, self.columns)}")
        return column

    def only(self, rows: list[int]) -> "Table":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return Table(self.path, [self.numbers[row] for row in rows], columns)

    def error(self, index: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.numbers[index]}, column {column!r}: {cause}")


def read_table(path: Path, key_columns: Iterable[str], hint: str = RENAME) -> Table:
    """The header is the first row that names one of `key_columns` beside some other. `hint` helps if there is none."""
    keys = {fold(name): name for name in key_columns}

    def is_header(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 1 and any(fold(cell) in keys for cell in cells)

    try:
        for rows in _readings(path):
            if table := _below_header(path, rows, is_header):
                return table
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f'{path}, row {line}: the text is not UTF-8. Save it as "CSV UTF-8" or as .xlsx.') from error
    except (OSError, csv.Error, zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"Cannot read the table {path} ({first_line(error)}).") from error
    wanted = " or ".join(map(repr, list(keys.values())[:2]))
    raise InputError(f"{path} has no header row with a column {wanted} and at least one more. {hint}")


def _readings(path: Path) -> Iterator[Iterator[Row]]:
    """Each way in which the file might hold the table: one for each sheet, or for each delimiter."""
    if path.suffix.lower() == ".xlsx":
        import openpyxl

        for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
            sheet.reset_dimensions()
            yield _numbered(sheet.values)
        return
    text = path.read_bytes().decode("utf-8-sig")
    if path.suffix.lower() == ".jsonl":
        yield _json_rows(path, text)
        return
    check_size(text.count("\n") - HEADER_WITHIN, 0, path)
    for delimiter in "\t;,":
        yield _numbered(_csv_rows(path, io.StringIO(text, newline="").readlines(), delimiter))


def _csv_rows(path: Path, lines: list[str], delimiter: str) -> Iterator[list[str]]:
    """A quote that is not closed swallows the rows after it. So a row of several lines must be strictly right."""
    options: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    reader, start, number, is_delimiter = csv.reader(lines, **options), 0, 1, False
    try:
        for cells in reader:
            if is_delimiter and any("\n" in cell for cell in cells):
                next(csv.reader(lines[start : reader.line_num], strict=True, **options))
            yield cells
            start, number, is_delimiter = reader.line_num, number + 1, is_delimiter or len(cells) > 1
    except csv.Error as error:
        raise InputError(
            f'{path}, row {number}: a cell opens a quote (") that is never closed ({first_line(error)}).'
        ) from error


def _numbered(rows: Iterable[Iterable[Any]]) -> Iterator[Row]:
    return ((number, [_text(cell) for cell in row]) for number, row in enumerate(rows, 1))


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return "; ".join(map(_text, cell))
    text = "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip()
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text  # as spreadsheets, and we, guard text


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records[number] = {**json.loads(line.strip() or "{}")}
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}, row {number}: not a JSON object ({first_line(error)}).") from error
    names = list(dict.fromkeys(itertools.chain.from_iterable(records.values())))
    yield 0, [_text(name) for name in names]
    yield from ((number, [_text(record.get(name)) for name in names]) for number, record in records.items())


def _below_header(path: Path, rows: Iterator[Row], is_header: Callable[[list[str]], bool]) -> Table | None:
    number, header = next((row for row in itertools.islice(rows, HEADER_WITHIN) if is_header(row[1])), (0, []))
    if not header:
        return None
    names = [" ".join(name.split()) for name in header]
    folded = [fold(name) for name in names if name]
    check_size(0, len(folded) - 10, path)
    if len(set(folded)) < len(folded):
        twice = next(name for name in folded if folded.count(name) > 1)
        raise InputError(f"{path}, row {number}: two columns are named {twice!r}.")
    table = Table(path, [], {name: [] for name in names if name})
    for number, cells in itertools.islice((row for row in rows if any(row[1]) and row[1] != header), MAX_ROWS + 1):
        table.numbers.append(number)
        for place, (name, cell) in enumerate(itertools.zip_longest(names, cells, fillvalue="")):
            if name:
                table.columns[name].append(cell)
            elif cell and place:  # a nameless first column is the row index that pandas and R write
                raise InputError(
                    f"{path}, row {number}, column {place + 1}: {cell!r} has no heading. "
                    "Name the column, or put quotes round a cell that holds the delimiter, such as a decimal comma."
                )
    check_size(len(table.numbers), 0, path)
    if not table.numbers:
        raise InputError(f"{path} has a header, but no rows below it.")
    return table
