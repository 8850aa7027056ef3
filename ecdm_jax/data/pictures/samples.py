"""A folder as a generator's tool left it: each sample once with its prompt, and the files that were set aside."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from ecdm_jax.data.pictures.copies import find_copies
from ecdm_jax.data.pictures.files import PictureFile, examine
from ecdm_jax.data.pictures.listing import in_number_order, list_folder
from ecdm_jax.data.pictures.metadata.beside import from_tables, from_text_file
from ecdm_jax.data.pictures.metadata.record import Metadata
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import printable_name


@dataclasses.dataclass(frozen=True)
class Samples:
    """Every file under `folder` is in one of `files`, `extras`, `copies` and `unreadable`, or in a folder that is."""

    folder: Path
    files: list[PictureFile]
    extras: dict[Path, str]  # each with what it is
    copies: dict[PictureFile, PictureFile]  # each with its original
    unreadable: dict[Path, str]  # each with the cause
    table_error: InputError | None  # it matters only to those who need the prompts
    notes: list[str]  # on what the tables of prompts hold that was not used
    gaps: dict[Path, Metadata]  # where a sample should be: unreadable files, rows with no file, and empty folders

    def name(self, path: Path) -> str:
        """Its path inside the folder, as text that can be printed."""
        return printable_name(path.relative_to(self.folder).as_posix())


def find_samples(folder: Path, out: Path | None = None, classes: Collection[str] = ()) -> Samples:
    """`out` is where the audit is written. `classes` are names that a folder may have without being set aside."""
    listing = list_folder(folder, out, classes)
    listing.require_pictures()
    paths = in_number_order(path for path in listing.pictures if path not in listing.lost)
    files, unreadable = examine(paths)
    if not files:
        path, cause = next(iter(unreadable.items()))
        raise InputError(f"None of the {len(paths)} image(s) in {folder} can be read, such as {path}: {cause}.")
    try:
        (rows, notes), table_error = from_tables(folder, paths), None
    except InputError as error:
        rows, notes, table_error = {}, [], error

    def with_all_records(file: PictureFile) -> PictureFile:
        beside = rows.get(file.path, Metadata()).over(from_text_file(file.path))
        return dataclasses.replace(file, metadata=beside.over(file.metadata))

    files = [with_all_records(file) for file in files]
    copies = {copy: original for original, *others in find_copies(files) for copy in others}
    files = [file for file in files if file not in copies]
    extras = listing.extras | listing.others
    gaps = {path: rows.get(path, Metadata()).over(from_text_file(path)) for path in unreadable}
    gaps |= {path: record for path, record in rows.items() if path.is_relative_to(folder) and not path.exists()}
    gaps |= {path / "picture": Metadata() for path in listing.empty}
    return Samples(folder, files, extras, copies, unreadable | listing.lost, table_error, notes, gaps)
