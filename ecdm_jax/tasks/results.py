"""What the jobs return, where it is more than a reading."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ecdm_jax.readers.results import Probabilities, Result

SWEEP = (0.0, 0.25, 0.5, 0.75, 1.0)  # the values of a swept concept, each of which gives one result
RECOGNISABLE = 0.6  # the lowest `similarity` of an edit that succeeds


@dataclass(frozen=True, kw_only=True)
class Generated(Result):
    """A generated image. `concepts` holds the values that it was drawn with or, from a plain prompt, the reader's.

    Attributes:
        image: The image.
        seed: The seed of the call.
        index: Its position among the images of that seed.
    """

    image: Image.Image
    seed: int
    index: int


@dataclass(frozen=True, kw_only=True)
class Intervention(Result):
    """An edited image. `concepts` holds the values that the edit aimed at.

    Attributes:
        image: The edited image.
        source: The input.
        changes: What was asked for, with what follows from it: a red crown is not black.
        before: The concepts that the reader sees in `source`.
        after: The concepts that it sees in `image`.
        caveats: The changed concepts that the training data does not tell apart from others.
        tied: The concepts that changed as well, because the training data has them go with one of `changes`.
        similarity: How well the outlines of `image` match those of `source`, up to 1. None for a regenerated image.
        unconfirmed: The changes that a second look does not find. It is of a view that the search never saw.
        same_subject: Whether the reader's features still show the same subject, and not, say, a blob.
        abstained: Why the reader cannot read `source`, such as "noise". The edit then does not succeed.
        sweep: The concept that is swept, if this is one step of a sweep.
    """

    image: Image.Image
    source: Path | Image.Image
    changes: Probabilities
    before: Probabilities
    after: Probabilities
    caveats: dict[str, str]
    tied: Probabilities = field(default_factory=dict)
    similarity: float | None = None
    unconfirmed: list[str] = field(default_factory=list)
    same_subject: bool = True
    abstained: str | None = None
    sweep: str | None = None

    @property
    def recognisable(self) -> bool:
        """False if the edit has changed the image so much that it is another one."""
        return self.similarity is None or (self.similarity >= RECOGNISABLE and self.same_subject)

    @property
    def decided(self) -> dict[str, bool]:
        """The changes that can be checked, as present or absent. Values between 0.25 and 0.75 cannot."""
        return {name: value > 0.5 for name, value in self.changes.items() if abs(value - 0.5) >= 0.25}

    @property
    def failed(self) -> list[str]:
        """Those that the reader does not see in the result, or that are unconfirmed."""
        return [x for x, present in self.decided.items() if (self.after[x] > 0.5) != present or x in self.unconfirmed]

    @property
    def succeeded(self) -> bool:
        """Whether every change is seen in the result and confirmed, and the image is still recognisable."""
        return not (self.failed or self.abstained) and self.recognisable


@dataclass(frozen=True, kw_only=True)
class Imputation(Result):
    """An image whose masked part has been filled in. `concepts` holds the values that it was filled with.

    Attributes:
        image: The filled image.
        source: The input.
        marginals: Each concept's probability given the class and the visible part. `concepts` was sampled from these.
        mask: True where the image was filled in.
    """

    image: Image.Image
    source: Path | Image.Image
    marginals: Probabilities
    mask: np.ndarray | None = field(default=None, repr=False, compare=False)
