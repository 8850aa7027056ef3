"""A reader whose concepts count from thresholds of their own, in place of a probability of 0.5."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages
from ecdm_jax.readers.interface import ConceptReader, Reading, Record
from ecdm_jax.readers.scoring import ProbabilityArray
from ecdm_jax.runtime.storage import digest

Thresholds = dict[str, dict[str, float]]  # by prompt and concept


def rescaled(seen: ProbabilityArray, vocabulary: Vocabulary, thresholds: Mapping[str, float]) -> ProbabilityArray:
    """Each threshold becomes 0.5. The rivals of a concept that so becomes likelier give way."""
    probabilities = seen.copy()
    for name, threshold in thresholds.items():
        k = vocabulary.concept_index(name)
        weighted = seen[:, k] * (1 - threshold)
        probabilities[:, k] = weighted / (weighted + (1 - seen[:, k]) * threshold)
    for group in vocabulary.group_indices:
        if raised := [k for k in group if thresholds.get(vocabulary.concepts[k], 0.5) < 0.5]:
            others, room = [k for k in group if k not in raised], 1 - probabilities[:, raised].sum(1, keepdims=True)
            probabilities[:, others] = np.minimum(probabilities[:, others], room.clip(0))
    return probabilities


def with_thresholds(reader: ConceptReader, thresholds: Thresholds | None) -> ConceptReader:
    return ThresholdedReader(reader, thresholds) if thresholds else reader


@dataclasses.dataclass(frozen=True)
class ThresholdedReader:
    """The images of any other prompt are read as `reader` reads them. Its errors stay unmeasured."""

    reader: ConceptReader
    thresholds: Thresholds

    @property
    def vocabulary(self) -> Vocabulary:
        return self.reader.vocabulary

    @property
    def method(self) -> str:
        return self.reader.method

    @property
    def question(self) -> str:
        return self.reader.question

    @property
    def key(self) -> str:
        return digest([self.reader.key, self.thresholds])

    def records(self, measure: bool = False) -> list[Record]:
        return self.reader.records(measure)

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        reading = self.reader.read(pictures, prompts)
        probabilities = reading.probabilities.copy()
        for prompt, own in self.thresholds.items():
            rows = [row for row, each in enumerate(prompts or ()) if each == prompt]
            probabilities[rows] = rescaled(probabilities[rows], self.vocabulary, own)
        return reading._replace(probabilities=probabilities)
