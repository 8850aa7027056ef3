"""Write results without ever replacing a file."""

import contextlib
import csv
import io
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ecdm_jax.errors import InputError
from ecdm_jax.runtime.places import user_folder_between
from ecdm_jax.runtime.storage import scratch_file

OUTPUTS = Path("outputs")


def check_folder(folder: Path) -> None:
    """Refuse, before any work is done, a folder that cannot be made or written to."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is a file.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write into {folder} ({error.strerror}). Choose another `out`.") from error


def require_none_of(names: Iterable[str], folder: Path) -> None:
    """For a job whose results have fixed names, in a folder that holds none of its own."""
    if taken := next((name for name in names if os.path.lexists(folder / name)), None):
        raise InputError(f"{folder / taken} exists, and would be replaced. Move it away, or choose another `out`.")


def new_output_folder(job: str, parent: Path | None = None) -> Path:
    """outputs/JOB-1, JOB-2 and so on, for a call with no `out` whose work is too costly to keep only in memory."""
    check_folder(parent := parent or OUTPUTS)
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := parent / f"{job}-{number}").mkdir()
            break
    return folder.resolve()


def save_bytes(content: bytes, path: Path) -> Path:
    """Write to `path` or, if that holds something else, to name-2, name-3 and so on. Returns where it is."""
    names = itertools.chain([path], (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2)))
    with scratch_file(path, content) as scratch:
        while True:
            try:
                (candidate := next(names)).touch(exist_ok=False)  # claims the name
                return scratch.replace(candidate)
            except FileExistsError:
                if candidate.is_file() and candidate.read_bytes() == content:
                    return candidate


def save_image(image: Image.Image, path: Path) -> Path:
    return save_bytes(png_bytes(image), path)


def save_json(document: Any, path: Path) -> Path:
    return save_bytes(json_bytes(document), path)


def save_csv(rows: Iterable[Sequence[Any]], path: Path) -> Path:
    return save_bytes(csv_bytes(rows), path)


def png_bytes(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def json_bytes(document: Any) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """For a spreadsheet: a byte-order mark keeps accents, and an apostrophe keeps text from running as a formula."""
    risky = tuple("=+-@\t\r")
    cells = ([f"'{x}" if isinstance(x, str) and x.startswith(risky) else x for x in row] for row in rows)
    csv.writer(buffer := io.StringIO()).writerows(cells)
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def printable_name(name: str) -> str:
    """The bytes of a file's name that are not UTF-8 are spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def shareable_path(path: str | Path) -> str:
    """For a file that others will read: the path from the working folder or, outside of that, only its last part."""
    whole = Path.cwd() / path
    if whole.resolve() == Path.home().resolve():
        return "~"
    is_inside = ".." not in whole.parts and Path.cwd() in whole.parents
    if not is_inside or user_folder_between(Path.cwd(), whole):
        return printable_name(whole.resolve().name)
    return printable_name(whole.relative_to(Path.cwd()).as_posix())
