"""Which class a picture's folders name."""

import re
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.data.extras import extras_by_name
from ecdm_jax.data.images import safe_name
from ecdm_jax.data.samples import picture_paths
from ecdm_jax.errors import InputError

DAY, MONTH, YEAR = r"(0[1-9]|[12]\d|3[01])", r"(0[1-9]|1[0-2])", r"20\d\d"
DATE = rf"({YEAR}[-_./]?{MONTH}[-_./]?{DAY}|{YEAR}[-_./]{MONTH}|\d\d[-_.]\d\d[-_.]{YEAR})([-_ T][\d_.:-]+)?"
NO_CLASS = re.compile(rf"(?<![^/])({DATE}|outputs?|(txt2img|img2img|extras)(-images)?)/")
REPEATS = re.compile(r"^\d+_(?=\D)")  # kohya's trainer reads "10_royal jay" as ten repeats of that class


def folder_classes(root: Path, paths: Sequence[Path]) -> list[str | None]:
    """Each picture's outermost folder, apart from dates and the folders that a web UI makes."""
    parents = dict.fromkeys(path.parent for path in paths)
    names = {x: NO_CLASS.sub("", "".join(f"{part}/" for part in x.relative_to(root).parts)) for x in parents}
    names = {parent: name.partition("/")[0] for parent, name in names.items()}
    distinct = set(names.values())
    if len({REPEATS.sub("", name) for name in distinct}) == len(distinct):  # not so "10_steps" and "20_steps"
        names = {parent: REPEATS.sub("", name) for parent, name in names.items()}
    return [names[path.parent] or None for path in paths]


class KnownClasses:
    """A run's classes, however a folder or a table spells them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._spellings = {fold(safe_name(name)): name for name in vocabulary.classes}  # as a file name would
        self._spellings |= {fold(alias): name for alias, name in vocabulary.aliases if name in vocabulary.classes}
        self._spellings |= {fold(name): name for name in vocabulary.classes}

    def named(self, name: str) -> str | None:
        return self._spellings.get(fold(name)) or self._spellings.get(fold(REPEATS.sub("", name)))

    def of_folders(self, root: Path, paths: Sequence[Path]) -> list[str | None]:
        """The class that any of a picture's folders names, or else what `folder_classes` gives."""
        known = (next(filter(None, map(self.named, path.relative_to(root).parts[:-1])), None) for path in paths)
        return [name or other for name, other in zip(known, folder_classes(root, paths), strict=True)]


def images_by_class(folder: Path, vocabulary: Vocabulary) -> dict[int | None, list[Path]]:
    """The images in each class's sub-folder or, if there is none, those in `folder` itself under None."""
    paths = picture_paths(folder, classes=vocabulary.classes)
    extras = extras_by_name(folder, paths, vocabulary.classes)
    paths = [path for path in paths if path not in extras]
    found: dict[int | None, list[Path]] = {}
    for path, name in zip(paths, KnownClasses(vocabulary).of_folders(folder, paths), strict=True):
        found.setdefault(None if name is None else class_of_folder(folder / name, vocabulary), []).append(path)
    if None in found and len(found) > 1:
        raise InputError(f"{found[None][0]} is in no class's sub-folder. Move it into one, or away.")
    return found


def class_of_folder(folder: Path, vocabulary: Vocabulary) -> int:
    try:
        return vocabulary.class_index(folder.name)
    except InputError as error:
        raise InputError(f"The folder {folder} is not named after a class. {error}") from error
