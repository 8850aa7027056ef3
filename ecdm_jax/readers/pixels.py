"""The pixel reader: frozen encoders, the user's words, and any labels. It needs no run and no diffusion model."""

import logging
from collections.abc import Sequence

import numpy as np

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config.reading import DINOV2, SIGLIP
from ecdm_jax.data.datasets.dataset import DatasetImages
from ecdm_jax.encoders.cache import content_key, normalised, picture_features
from ecdm_jax.encoders.opening import open_encoder
from ecdm_jax.encoders.siglip import SiglipImages, SiglipTexts
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError
from ecdm_jax.readers.batches import read_in_batches, with_off_subject
from ecdm_jax.readers.few_labels import FewLabels
from ecdm_jax.readers.interface import WHAT_IT_SHOWS, Reading, Record
from ecdm_jax.readers.outliers import SubjectProfile
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.readers.screening import Screen
from ecdm_jax.readers.words import Words, at_most_one
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import array_digest, digest

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 8  # whose images are decoded together
ENOUGH_TO_CALIBRATE, ENOUGH_OF_EACH = 16, 4  # labels of a concept: in all, and of either value


def pixel_encoders(
    given: Sequence[str], labelled: bool, argument: str = "encoders", precision: str = "auto"
) -> list[ImageEncoder]:
    """SigLIP, and for labels also DINOv2. Each of `given` takes the place of its family's default."""
    opened = [open_encoder(model, argument, precision) for model in given]
    siglips, others = ([x for x in opened if isinstance(x, SiglipImages) == wanted] for wanted in (True, False))
    if len(siglips) > 1:
        raise InputError(f"`{argument}` names two SigLIP models, {siglips[0].id} and {siglips[1].id}. Choose one.")
    siglips = siglips or [open_encoder(SIGLIP, argument, precision)]
    return siglips + (others or [open_encoder(DINOV2, argument, precision)]) if labelled else siglips


class PixelReader:
    """`encoders` start with SigLIP. An image's short side is shrunk to `side` first, if that is given."""

    question = WHAT_IT_SHOWS

    def __init__(
        self, vocabulary: Vocabulary, subject: str | None, encoders: Sequence[ImageEncoder], side: int | None = None
    ) -> None:
        self.vocabulary, self.encoders, self.side, self.method = vocabulary, encoders, side, "words"
        self.words = Words(SiglipTexts(encoders[0].files, encoders[0].dtype.name), vocabulary, subject)
        self._key = digest(
            [[encoder.key for encoder in encoders], vocabulary.concepts, vocabulary.groups, subject, side]
        )
        self._fit: FewLabels | None = None
        self._profile: SubjectProfile | None = None  # with no subject in words, the labelled images show it
        self._records = [Record("words")] * len(vocabulary.concepts)
        self._batch_size = BATCHES_AT_ONCE * encoders[0].batch_size

    @property
    def key(self) -> str:
        return digest([self._key, "against rivals"]) if any(map(self.words.has_rivals, self._unlabelled)) else self._key

    @property
    def _unlabelled(self) -> list[int]:
        return [k for k, record in enumerate(self._records) if record.basis == "words"]

    def require_readable(self) -> None:
        """Words alone would give a confident answer, and a wrong one."""
        for k in self._unlabelled:
            if kind := self.words.unreadable(k):
                raise InputError(
                    f"{self.vocabulary.concepts[k]!r} has {kind}, which words alone cannot read: they find the things "
                    "that a phrase names, however those are arranged. Name plain things, or give `labels` with both "
                    "values of it, or audit with a vision-language model through `reader_url`."
                )

    def learn(self, pictures: DatasetImages, labels: Labels, fair: np.ndarray | bool = True) -> None:
        """Fit the concepts that have labels of both values. Only the images marked `fair` count for the record."""
        present, absent = ((labels.known & ((labels.values > 0.5) == value)).sum(0) for value in (True, False))
        fewest, names = np.minimum(present, absent), self.vocabulary.concepts
        one_sided = [f"{names[k]!r} ({present[k]} yes, {absent[k]} no)" for k in np.flatnonzero(fewest == 0)]
        if not fewest.any():
            raise InputError(
                f"The labels have one value only: {', '.join(one_sided[:4])}. "
                "Label at least one image that shows the concept, and one that does not."
            )
        if one_sided:
            log.warning("Read from words alone, as their labels do not have both values: %s.", ", ".join(one_sided))
        parts = in_batches(
            lambda rows: picture_features(self.encoders, [pictures[row] for row in rows], self.side),
            np.arange(len(pictures)),
            size=self._batch_size,
            label="Learning the labels",
            across_hosts=True,
        )
        embeddings = normalised(parts[0][:, 0])
        self._fit = FewLabels.fit(parts, self.words(embeddings), labels)
        self._profile = None if self.words.subject else SubjectProfile.fit(self.words.encoder, embeddings)
        scores = ConfusionCounts.per_concept(self._fit.held_out, Labels(labels.values, (labels.known.T & fair).T))
        calibrated = (present + absent >= ENOUGH_TO_CALIBRATE) & (fewest >= ENOUGH_OF_EACH)
        self.method = "labels"
        taught = map(array_digest, (*labels, np.asarray(fair)))
        self._key = digest([self._key, [content_key(picture) for picture in pictures], *taught])
        self._records = [
            Record("labels", score, bool(enough)) if both else Record("words")
            for score, enough, both in zip(scores, calibrated, fewest, strict=True)
        ]

    def records(self, measure: bool = False) -> list[Record]:
        return self._records

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        self.require_readable()
        unlabelled = np.isin(np.arange(len(self._records)), self._unlabelled)

        def read_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reasons, *parts = picture_features([Screen(), *self.encoders], [pictures[row] for row in rows], self.side)
            embeddings = normalised(parts[0][:, 0])
            probabilities = self.words(embeddings, against_rivals=bool(unlabelled.any()))
            if self._fit:
                mixed = np.where(unlabelled, probabilities, self._fit(parts, self.words(embeddings)))
                probabilities = at_most_one(mixed, self.vocabulary)
            return probabilities, with_off_subject(reasons, (self._profile or self.words).off_subject(embeddings))

        return read_in_batches(read_batch, len(pictures), self._batch_size)
