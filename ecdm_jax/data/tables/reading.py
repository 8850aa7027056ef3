"""Tables of text from CSV, Excel and JSON Lines files, with each row's number as the user sees it."""

import csv
import io
import itertools
import json
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ecdm_jax.concepts import fold
from ecdm_jax.data.tables.limits import MAX_ROWS, check_size
from ecdm_jax.errors import InputError, first_line, unknown_name

Row = tuple[int, list[str]]
IsHeader = Callable[[list[str]], bool]

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
HEADER_WITHIN = 50  # rows; above the header there may be a title and notes
NAMELESS = "A first column with no heading is"  # the start of a note
RENAME = "If yours has another name, give it with `data.image_column` or `data.class_column`."


class Table(NamedTuple):
    path: Path
    numbers: list[int]
    columns: dict[str, list[str]]
    sheets: tuple[str, ...] = ()  # in a workbook, that of each row
    notes: tuple[str, ...] = ()  # a sentence for each part of the file that is not in the table
    stray: tuple[tuple[str, list[str]], ...] = ()  # the rows under no header, each with its place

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
        sheets = tuple(self.sheets[row] for row in rows) if self.sheets else ()
        return self._replace(numbers=[self.numbers[row] for row in rows], columns=columns, sheets=sheets)

    def row(self, index: int) -> str:
        """As in "row 4", or "sheet 'B', row 4"."""
        return _row(self.sheets[index] if self.sheets else "", self.numbers[index])

    def place(self, index: int) -> str:
        """As in "x.xlsx, sheet 'B', row 4"."""
        return f"{self.path}, {self.row(index)}"

    def require_no_stray_rows(self, is_value: Callable[[str], bool]) -> None:
        """For a table that decides a verdict: a row that looks like one of its own may not go unused."""
        for place, cells in self.stray:
            if sum(map(bool, cells)) > 1 and any(is_value(cell.casefold()) for cell in cells):
                raise InputError(
                    f"{self.path}, {place} looks like a row of the table, but has no such header above it. "
                    f"Put it below {', '.join(self.columns)}, or remove it."
                )

    def error(self, index: int, column: str, cause: str) -> InputError:
        return InputError(f"{self.place(index)}, column {column!r}: {cause}")


def read_lines(path: Path, what: str) -> list[str]:
    """The lines of a text file that are not blank. `what` names what each one holds."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with a {what} on each line.") from error
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        raise InputError(f"{path} is empty. Write a {what} on each line.")
    return lines


def read_table(path: Path, key_columns: Iterable[str], hint: str = RENAME, may_be_alone: bool = False) -> Table:
    """The header is the first row that names one of `key_columns`, beside some other unless it `may_be_alone`.

    `hint` helps if there is none. A workbook gives the rows of every sheet that has such a header.
    """
    keys = {fold(name): name for name in key_columns}

    def is_header(cells: list[str]) -> bool:
        return (may_be_alone or sum(map(bool, cells)) > 1) and any(fold(cell) in keys for cell in cells)

    try:
        table = _from_workbook(path, is_header) if path.suffix.lower() == ".xlsx" else _from_text(path, is_header)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f'{path}, row {line}: the text is not UTF-8. Save it as "CSV UTF-8" or as .xlsx.') from error
    except (OSError, csv.Error, zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"Cannot read the table {path} ({first_line(error)}).") from error
    if table is None:
        wanted = " or ".join(map(repr, list(keys.values())[:2]))
        others = "" if may_be_alone else " and at least one more"
        raise InputError(f"{path} has no header row with a column {wanted}{others}. {hint}")
    check_size(len(table.numbers), 0, path)
    if not table.numbers:
        raise InputError(f"{path} has a header, but no rows below it.")
    return table


def stacked(path: Path, parts: Sequence[Table]) -> Table:
    """One table's rows below another's. Where a part lacks a column, its cells are blank."""
    names: dict[str, str] = {}
    for part in parts:
        names |= {fold(name): name for name in part.columns if fold(name) not in names}
    columns: dict[str, list[str]] = {name: [] for name in names.values()}
    sheets: list[str] = []
    for part in parts:
        own, blanks = {fold(name): cells for name, cells in part.columns.items()}, [""] * len(part.numbers)
        sheets += part.sheets or blanks
        for folded, name in names.items():
            columns[name] += own.get(folded, blanks)
    numbers = [number for part in parts for number in part.numbers]
    notes = tuple(note for part in parts for note in part.notes)
    stray = tuple(row for part in parts for row in part.stray)
    return Table(path, numbers, columns, tuple(sheets) if any(sheets) else (), notes, stray)


def _from_workbook(path: Path, is_header: IsHeader) -> Table | None:
    import openpyxl

    parts, notes, stray = [], [], []
    values, formulas = (
        openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=x) for x in (True, False)
    )
    for sheet, as_typed in zip(values, formulas, strict=True):
        sheet.reset_dimensions()
        as_typed.reset_dimensions()
        if part := _below_header(path, _numbered(_computed(path, sheet, as_typed)), is_header, sheet.title):
            parts.append(part)
        elif rows := [row for row in _numbered(sheet.values) if any(row[1])]:
            notes.append(f"{path.name}, sheet {sheet.title!r} is not used, as it has no header row like the table's.")
            stray += [(_row(sheet.title, number), cells) for number, cells in rows]
    if not parts:
        return None
    table = stacked(path, parts)
    return table._replace(notes=(*table.notes, *notes), stray=(*table.stray, *stray))


def _computed(path: Path, sheet: Any, as_typed: Any) -> Iterator[list[Any]]:
    """A program that writes a formula stores no result with it, and that would read as a blank."""
    for cells, typed in zip(sheet.rows, as_typed.rows, strict=True):
        for cell, source in zip(cells, typed, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, sheet {sheet.title!r}: the formula in {source.coordinate} has no stored result. "
                    "Open the file in a spreadsheet, and save it."
                )
        yield [cell.value for cell in cells]


def _from_text(path: Path, is_header: IsHeader) -> Table | None:
    text = path.read_bytes().decode("utf-8-sig")
    if path.suffix.lower() == ".jsonl":
        return _below_header(path, _json_rows(path, text), is_header)
    check_size(text.count("\n") - HEADER_WITHIN, 0, path)
    lines = io.StringIO(text, newline="").readlines()
    # csv.Sniffer is misled by a title above the header, so we take the separator that gives a header.
    for delimiter in "\t;,":
        if table := _below_header(path, _numbered(_csv_rows(path, lines, delimiter, is_header)), is_header):
            return table
    return None


def _row(sheet: str, number: int) -> str:
    return f"sheet {sheet!r}, row {number}" if sheet else f"row {number}"


def _csv_rows(path: Path, lines: list[str], delimiter: str, is_header: IsHeader) -> Iterator[list[str]]:
    """A quote that is not closed swallows the rows after it. So a row of several lines must be strictly right.

    That holds only below the header, since until then `delimiter` may be the wrong one.
    """
    options: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": True}
    reader, start, number, is_delimiter = csv.reader(lines, **options), 0, 1, False
    try:
        for cells in reader:
            if is_delimiter and any("\n" in cell for cell in cells):
                next(csv.reader(lines[start : reader.line_num], strict=True, **options))
            yield cells
            start, number, is_delimiter = reader.line_num, number + 1, is_delimiter or is_header(cells)
    except csv.Error as error:
        raise InputError(
            f'{path}, row {number}: a cell opens a quote (") that is never closed ({first_line(error)}).'
        ) from error


def _numbered(rows: Iterable[Iterable[Any]]) -> Iterator[Row]:
    return ((number, [_text(cell) for cell in row]) for number, row in enumerate(rows, 1))


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return "; ".join(map(_text, cell)) if cell else "[]"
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


def _below_header(path: Path, rows: Iterator[Row], is_header: IsHeader, sheet: str = "") -> Table | None:
    above: list[Row] = []
    for number, header in itertools.islice(rows, HEADER_WITHIN):
        if is_header(header):
            break
        if any(header):
            above.append((number, header))
    else:
        return None
    names = [" ".join(name.split()) for name in header]
    folded = [fold(name) for name in names if name]
    check_size(0, len(folded) - 10, path)
    if len(set(folded)) < len(folded):
        twice = next(name for name in folded if folded.count(name) > 1)
        raise InputError(f"{path}, {_row(sheet, number)}: two columns are named {twice!r}.")
    numbers: list[int] = []
    columns: dict[str, list[str]] = {name: [] for name in names if name}
    nameless: list[Row] = []
    for number, cells in itertools.islice((row for row in rows if any(row[1]) and row[1] != header), MAX_ROWS + 1):
        numbers.append(number)
        for place, (name, cell) in enumerate(itertools.zip_longest(names, cells, fillvalue="")):
            if name:
                columns[name].append(cell)
            elif cell and place:
                raise InputError(
                    f"{path}, {_row(sheet, number)}, column {place + 1}: {cell!r} has no heading. "
                    "Name the column, or put quotes round a cell that holds the delimiter, such as a decimal comma."
                )
            elif cell and not cell.isdigit():  # numbers there are the row index that pandas and R write
                nameless.append((number, [cell]))
    unused = {f"{len(above)} row(s) above the header are": above, NAMELESS: nameless}
    notes = tuple(f"{what} not used: {_quoted(path, sheet, found[0])}." for what, found in unused.items() if found)
    stray = tuple((_row(sheet, number), cells) for number, cells in above)
    return Table(path, numbers, columns, (sheet,) * len(numbers) if sheet else (), notes, stray)


def _quoted(path: Path, sheet: str, row: Row) -> str:
    number, cells = row
    return f"{path.name}, {_row(sheet, number)} has {', '.join(filter(None, cells))[:60]!r}"
