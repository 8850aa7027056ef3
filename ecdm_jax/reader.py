"""`Reader`: concepts read from pictures by their names, with no run and no diffusion model."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from ecdm_jax.audit.conclusion import Criteria
from ecdm_jax.audit.decisions import MARGIN
from ecdm_jax.audit.readings import Group, Plan
from ecdm_jax.audit.results import Audit
from ecdm_jax.audit.run import run_audit
from ecdm_jax.audit.sources import Source, file_entries, only_classes, pictures_by_sub_folder
from ecdm_jax.data.images import Images, list_images
from ecdm_jax.data.label_tables import LabelTable, gather_labels, table_vocabulary
from ecdm_jax.data.phrases import Phrase, parse_concepts
from ecdm_jax.errors import InputError
from ecdm_jax.readers.pixels import PixelReader, pixel_encoders
from ecdm_jax.readers.results import Interpretation, interpretations
from ecdm_jax.runtime.outputs import shareable_path

log = logging.getLogger(__name__)

Paths = str | Path | Iterable[str | Path]


class Reader:
    """Reads concepts from pictures, from words alone or with a few labels.

    Args:
        concepts: Phrases such as `"a hat"` or `"no beard"`. `"a woman|a man"` is a group, of which at most one holds.
        subject: What the pictures are of, such as `"face"`. The reader abstains on pictures of anything else.
        labels: A table with an `image` column and a column of 1 and 0 for each concept, or several tables. Blank
            cells are unknown. With no `concepts`, the table's columns are the concepts.
        encoders: Hub ids or folders of a SigLIP 2 or a DINOv2 model, in place of the default of its family.

    Example:
        ```python
        reader = Reader(["a hat", "smiling"], subject="face")
        reader.read("portrait.jpg")[0].concepts  # {"a hat": 0.01, "smiling": 0.93}
        ```
    """

    def __init__(
        self,
        concepts: str | Iterable[str] = (),
        *,
        subject: str | None = None,
        labels: Paths | None = None,
        encoders: Paths = (),
    ) -> None:
        vocabulary = parse_concepts(_listed(concepts))
        self._tables = [LabelTable.read(Path(path), vocabulary) for path in _listed(labels or ())]
        if not (vocabulary.concepts or self._tables):
            raise InputError('Name at least one concept, such as "a hat", or give a table of labels.')
        if subject is not None and not subject.strip():
            raise InputError('The subject is empty. Name what the pictures are of, such as "face", or leave it out.')
        self._vocabulary = vocabulary if vocabulary.concepts else table_vocabulary(self._tables)
        self._subject, self._encoders = subject, _listed(encoders)
        self._labelled: list[Path] = []
        for name in self.concept_names:
            if (phrase := Phrase.of(name, subject)).absent:
                shown = f"{phrase.present!r} and " if phrase.present else ""
                log.info("%r is read as %sthe absence of %r.", name, shown, phrase.absent)

    @property
    def concept_names(self) -> tuple[str, ...]:
        """The concepts, each named by its text."""
        return self._vocabulary.concepts

    @property
    def labelled_images(self) -> tuple[Path, ...]:
        """The files that the reader has learned from. They are found when it first reads."""
        return tuple(self._labelled)

    def read(self, images: Images) -> list[Interpretation]:
        """The probability of each concept in each image. Images are paths, folders or PIL images."""
        sources = [images] if isinstance(images, str | Path | Image.Image) else list(images)
        if not (listed := list_images(sources)):
            return []
        paths = [Path(source) for source in sources if not isinstance(source, Image.Image)]
        reader = self._ready(list(dict.fromkeys(path if path.is_dir() else path.parent for path in paths)))
        return interpretations(reader, listed, reader.read(listed), [None] * len(listed))

    def audit(
        self,
        images: str | Path,
        *,
        classes: str | Sequence[str] = (),
        expect: str | Path | None = None,
        verify: str | Path | None = None,
        against_images: str | Path | None = None,
        margin: float = MARGIN,
        out: str | Path | None = None,
    ) -> Audit:
        """How often each concept appears in each sub-folder of `images`, and whether that is as expected.

        Args:
            classes: Audit only these sub-folders.
            expect: A table with the columns `class`, `concept`, and `rate` or `low` and `high`. Or a folder of
                reference pictures, whose rates are expected.
            verify: A table of your answers for a random sample of the pictures, which corrects the rates.
            against_images: Test what differs from this folder of pictures, or from this earlier audit.
            margin: A finding is a rate that is off, or has changed, by more than this.
            out: A folder in which the readings are saved as they are made, with any pictures that are drawn. The same
                call then resumes, and one with other expectations or checks reads nothing again.
        """
        folder, criteria = Path(images), Criteria.of(expect, verify, margin, strict=False)
        other, saved = (None if path is None else Path(path) for path in (against_images, out))
        found = pictures_by_sub_folder(folder, saved)
        pictures, reader = only_classes(found, _listed(classes)), self._ready([folder])
        plan = Plan(
            source=shareable_path(folder),
            vocabulary=dataclasses.replace(reader.vocabulary, classes=tuple(filter(None, found))),
            reader_key=reader.key,
            groups=[Group(name) for name in pictures],
            entries=file_entries(folder, list(pictures.values())),
            settings={
                "encoders": [shareable_path(encoder.id) for encoder in reader.encoders],
                "subject": self._subject,
                "labels": [shareable_path(each.table.path) for each in self._tables],
            },
        )
        return run_audit(Source(str(folder), plan, reader), other, criteria, saved)

    @functools.cached_property
    def _pixels(self) -> PixelReader:
        return PixelReader(self._vocabulary, self._subject, pixel_encoders(self._encoders, bool(self._tables)))

    def _ready(self, folders: Sequence[Path]) -> PixelReader:
        """The labels are fitted on first use, because their paths may start from the folder that is read."""
        if self._tables and not self._labelled:
            labelled = gather_labels(self._tables, self._vocabulary, folders)
            self._pixels.learn(labelled.pictures, labelled.labels, labelled.fair)
            self._labelled = labelled.pictures
        return self._pixels


def _listed(names: Paths) -> list[str]:
    return [str(names)] if isinstance(names, str | Path) else [str(name) for name in names]
