"""A folder as a generator's tool left it: each sample once with its prompt, and the files that were set aside."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path

from ecdm_jax.concepts import fold
from ecdm_jax.data.copies import find_copies
from ecdm_jax.data.extras import contact_sheets, extras_by_name
from ecdm_jax.data.files import PictureFile, examine
from ecdm_jax.data.images import images_under, pictures_under
from ecdm_jax.data.metadata.beside import from_tables, from_text_file
from ecdm_jax.data.metadata.record import Metadata
from ecdm_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Samples:
    folder: Path
    files: list[PictureFile]
    extras: dict[Path, str]  # each with what it is
    copies: dict[PictureFile, PictureFile]  # each with its original
    unreadable: dict[Path, str]  # each with the cause
    table_error: InputError | None  # it matters only to those who need the prompts

    def name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def find_samples(folder: Path, out: Path | None = None, classes: Collection[str] = ()) -> Samples:
    """The pictures under `out` are our own. `classes` are names that a folder may have without being set aside."""
    paths = picture_paths(folder, out, classes)
    extras = extras_by_name(folder, paths, classes)
    paths = [path for path in paths if path not in extras]
    files, unreadable = examine(paths)
    if not files:
        path, cause = next(iter(unreadable.items()))
        raise InputError(f"None of the {len(paths)} image(s) in {folder} can be read, such as {path}: {cause}.")
    try:
        rows, table_error = from_tables(folder, paths), None
    except InputError as error:
        rows, table_error = {}, error

    def with_all_records(file: PictureFile) -> PictureFile:
        beside = rows.get(file.path, Metadata()).over(from_text_file(file.path))
        return dataclasses.replace(file, metadata=beside.over(file.metadata))

    extras |= contact_sheets(files)
    files = [with_all_records(file) for file in files if file.path not in extras]
    copies = {copy: original for original, *others in find_copies(files) for copy in others}
    return Samples(folder, [file for file in files if file not in copies], extras, copies, unreadable, table_error)


def picture_paths(folder: Path, out: Path | None = None, classes: Collection[str] = ()) -> list[Path]:
    """At any depth. 2.png comes before 10.png."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    paths = images_under(folder) if "report" in map(fold, classes) else pictures_under(folder)
    if out and folder.resolve() in out.resolve().parents:
        ours = folder / out.resolve().relative_to(folder.resolve())
        paths = [path for path in paths if not path.is_relative_to(ours)]
    if not paths:
        raise InputError(f"The folder {folder} holds no images.")
    return sorted(paths, key=lambda x: (x.parent.parts, re.sub(r"\d+", lambda n: n[0].zfill(20), x.name)))
