"""A dataset: one data set's images and labels, listed but not yet read."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int
from PIL import Image

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Data
from ecdm_jax.data.pictures.images import ImageSource, read_image
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import file_digest

SPLITS = ("train", "calibration", "test")


@dataclasses.dataclass(frozen=True, slots=True)
class Procedural:
    """An image that is drawn on demand. Its key stands for its content."""

    key: str
    draw: Callable[[], Image.Image]


DatasetImage = Path | Procedural
DatasetImages = Sequence[ImageSource | Procedural]


def open_picture(picture: ImageSource | Procedural) -> Image.Image:
    return picture.draw() if isinstance(picture, Procedural) else read_image(picture)


def picture_digest(picture: DatasetImage) -> str:
    return picture.key if isinstance(picture, Procedural) else file_digest(picture)


@dataclasses.dataclass(frozen=True)
class Dataset:
    vocabulary: Vocabulary
    pictures: Sequence[DatasetImage]
    classes: Int[np.ndarray, " rows"]  # -1 where unknown; all 0 where the vocabulary has no classes
    labels: Labels
    splits: Int[np.ndarray, " rows"]  # indices into SPLITS
    missing: tuple[str, ...] = ()  # images that are labelled but absent, and so left out
    notes: tuple[str, ...] = ()  # whatever else the user should know about how the data was read
    model_labelled: Bool[np.ndarray, "rows concepts"] | None = None  # the cells that a model filled in
    root: Path | None = None  # of a folder of images

    @property
    def by_model(self) -> Bool[np.ndarray, "rows concepts"]:
        return np.zeros_like(self.labels.known) if self.model_labelled is None else self.model_labelled

    def rows(self, split: str) -> Int[np.ndarray, " chosen"]:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def labels_of(self, rows: Int[np.ndarray, " chosen"]) -> Labels:
        return Labels(self.labels.values[rows], self.labels.known[rows])

    def members(self) -> list[np.ndarray]:
        """The training rows of each class. With no classes, all are one."""
        training = self.rows("train")
        return [training[self.classes[training] == label] for label in range(max(1, len(self.vocabulary.classes)))]

    def rates(self, rows: Int[np.ndarray, " chosen"], prior: np.ndarray | float = 0.5) -> np.ndarray:
        """Each concept's mean over its known cells, and one further cell that holds `prior`."""
        values, known = self.labels_of(rows)
        return ((values.sum(0) + prior) / (known.sum(0) + 1)).astype(np.float32)

    def usual(self, classes: Int[np.ndarray, " chosen"]) -> np.ndarray:
        """The look-up baseline: the concepts' rates in each of these classes, or in all images for the class -1."""
        return np.stack([self.rates(rows) for rows in (*self.members(), self.rows("train"))])[classes]


@dataclasses.dataclass(frozen=True, slots=True)
class DatasetEntry:
    """One image as a data set lists it. Entries with the same `unit` stay in one split."""

    picture: DatasetImage
    unit: str
    class_name: str | None = None
    split: str | None = None


def build_dataset(
    config: Data,
    vocabulary: Vocabulary,
    entries: Sequence[DatasetEntry],
    labels: Labels,
    notes: Sequence[str] = (),
    model_labelled: np.ndarray | None = None,
    deduce: bool = True,
    root: Path | None = None,
) -> Dataset:
    """Leave out absent images and the classes that they empty, and split the rest. `deduce` completes the groups."""
    found = [isinstance(entry.picture, Procedural) or entry.picture.is_file() for entry in entries]
    missing = tuple(str(entry.picture) for entry, here in zip(entries, found, strict=True) if not here)
    if not any(found):
        raise InputError("None of the labelled images was found" + (f", such as {missing[0]}." if missing else "."))
    # A fixed, scrambled order: the rows' order in a table changes nothing, and a split's first rows are a fair sample.
    order = sorted(
        np.flatnonzero(found).tolist(), key=lambda i: _lot(config.seed, entries[i].unit, _name(entries[i].picture))
    )
    entries = [entries[i] for i in order]
    named = {entry.class_name for entry in entries}
    if lost := [name for name in vocabulary.classes if name not in named]:
        notes = [*notes, f"{len(lost)} of {len(vocabulary.classes)} classes have no images: {', '.join(lost)}."]
    vocabulary = dataclasses.replace(vocabulary, classes=tuple(c for c in vocabulary.classes if c in named))
    index: dict[str | None, int] = {name: i for i, name in enumerate(vocabulary.classes)}
    classes = np.array([index.get(entry.class_name, -1 if index else 0) for entry in entries])
    splits = _split(config, entries, classes)
    for name, label in index.items():
        if not (splits[classes == label] == 0).any():
            raise InputError(f"The class {name!r} has no training images: all of its images are held out.")
    if not (splits == 0).any():
        raise InputError("There are no training images: every image is in the calibration or test split.")
    labels = Labels(labels.values[order].astype(np.float32), labels.known[order])
    pictures, by_model = [entry.picture for entry in entries], None if model_labelled is None else model_labelled[order]
    labels = vocabulary.deduce(labels) if deduce else labels
    return Dataset(vocabulary, pictures, classes, labels, splits, missing, tuple(notes), by_model, root)


def _name(picture: DatasetImage) -> str:
    return picture.key if isinstance(picture, Procedural) else picture.name


def _lot(seed: int, *names: str) -> bytes:
    return hashlib.sha256(repr((seed, names)).encode()).digest()


def _split(config: Data, entries: Sequence[DatasetEntry], classes: np.ndarray) -> np.ndarray:
    """Keep the splits that are given. Draw the others from the remaining units, class by class."""
    given = {entry.unit: entry.split for entry in entries if entry.split}
    if torn := next((e.unit for e in entries if e.split and e.split != given[e.unit]), None):
        raise InputError(f"The images of {torn!r} must stay together, but the table puts them in different splits.")
    members: dict[int, list[str]] = {}
    for unit, label in {entry.unit: int(label) for entry, label in zip(entries, classes, strict=True)}.items():
        members.setdefault(label, []).append(unit)
    chosen = dict(given)
    for split, share in (("test", config.test_share), ("calibration", config.calibration_share)):
        named, owed = split in given.values(), 0.0
        for _, units in sorted(members.items()):
            pool = [unit for unit in units if unit not in chosen or (not named and chosen[unit] == "train")]
            owed += share * sum(unit not in given or (not named and given[unit] == "train") for unit in units)
            count = max(0, min(int(owed + 1e-9), len(pool) - 1))  # every class keeps a unit to train on
            owed -= int(owed + 1e-9)
            chosen |= dict.fromkeys(sorted(pool, key=lambda unit: _lot(config.seed, split, unit))[:count], split)
    return np.array([SPLITS.index(chosen.get(entry.unit, "train")) for entry in entries])
