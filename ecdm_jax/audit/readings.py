"""The first stage of an audit: what the reader saw in each picture."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from ecdm_jax.readers.results import Interpretation


@dataclasses.dataclass(frozen=True)
class Readings:
    """One class's pictures. Each result has its picture's probabilities, prompt and seed, as audit.json saves them."""

    class_name: str | None
    results: Sequence[Interpretation]

    @property
    def count(self) -> int:
        """The pictures on which the reader did not abstain."""
        return sum(not result.abstained for result in self.results)

    def shown(self, concept: str) -> Bool[np.ndarray, " count"]:
        """For each of those, whether the reader saw the concept."""
        return np.array([x.concepts[concept] > 0.5 for x in self.results if not x.abstained], bool)

    def paired_with(self, other: "Readings") -> "Readings":
        """Without the pictures whose counterpart in `other`, drawn from the same seed, could not be read."""
        pairs = zip(self.results, other.results, strict=True)
        return Readings(self.class_name, [ours for ours, theirs in pairs if not theirs.abstained])
