"""What other programs' readers share: a function, a table of scores, and a server. Labels only measure them."""

import abc
from collections.abc import Sequence

import numpy as np

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages, open_picture
from ecdm_jax.encoders.cache import content_key
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import BLANK, REASONS, UNANSWERED, WHAT_IT_SHOWS, ConceptReader, Reading, Record
from ecdm_jax.readers.scoring import ConfusionCounts, ProbabilityArray
from ecdm_jax.readers.screening import is_black
from ecdm_jax.readers.words import at_most_one
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.storage import array_digest, digest


class ExternalReader(abc.ABC):
    """`identity` is all that is known of what decides its answers."""

    question = WHAT_IT_SHOWS
    reread = 0  # of an audit's saved images, before it goes on: a change of the reader may not show in its key

    def __init__(self, vocabulary: Vocabulary, method: str, identity: Sequence[str] = ()) -> None:
        if hosts.count() > 1:
            raise InputError(f"Several hosts cannot share a reader that is a {method}. Use one host.")
        self.vocabulary, self.method = vocabulary, method
        self.key = digest([method, *identity, vocabulary.concepts, vocabulary.groups])
        self._records = [Record("unmeasured")] * len(vocabulary.concepts)

    @abc.abstractmethod
    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading: ...

    def prepare(self, prompts: Sequence[str]) -> None:  # noqa: B027 - only a server has anything to prepare
        """Called before the work, with the prompt of each image that may be read."""

    def records(self, measure: bool = False) -> list[Record]:
        return self._records

    def learn(self, pictures: DatasetImages, labels: Labels, fair: np.ndarray | bool = True) -> None:
        """Nothing is fitted, so all labels are held out. Only the images marked `fair` count."""
        self.prepare([""] * len(pictures))
        reading = self.read(pictures)
        counted = np.array([not reason for reason in reading.abstained]) & fair
        scores = ConfusionCounts.per_concept(
            reading.probabilities, Labels(labels.values, labels.known & counted[:, None])
        )
        self._records = [Record("labels", score) if score.images else Record("unmeasured") for score in scores]
        taught = map(array_digest, (*labels, np.asarray(fair)))
        self.key = digest([self.key, [content_key(picture) for picture in pictures], *taught])

    def _reading(self, pictures: DatasetImages, probabilities: ProbabilityArray) -> Reading:
        """NaN is no answer. Nor does any answer count for a black frame, which a safety filter leaves."""
        abstained = [REASONS[UNANSWERED] if np.isnan(row).any() else None for row in probabilities]
        for row, picture in enumerate(pictures):
            if is_black(open_picture(picture)):
                abstained[row] = REASONS[BLANK]
        return Reading(at_most_one(np.nan_to_num(probabilities), self.vocabulary), abstained)


def prepare(reader: ConceptReader, prompts: Sequence[str]) -> None:
    if isinstance(reader, ExternalReader) and prompts:
        reader.prepare(prompts)
