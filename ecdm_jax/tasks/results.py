"""What the jobs return. Concepts are always named, and `variant` says which version of the method made a result."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ecdm_jax.readers.results import Probabilities, Result

SWEEP = (0.0, 0.25, 0.5, 0.75, 1.0)  # the values of a swept concept, each of which gives one result


@dataclass(frozen=True, kw_only=True)
class Generated(Result):
    """An image, and the concept vector that made it. It is example `index` under `seed`."""

    image: Image.Image
    seed: int
    index: int


@dataclass(frozen=True, kw_only=True)
class Prediction(Result):
    """ECBM's p(c, y | x). `class_name` is the likeliest of `classes`."""

    image: Path | Image.Image
    classes: Probabilities


@dataclass(frozen=True, kw_only=True)
class Intervention(Result):
    """`concepts` is the corrected vector. `before` and `after` are the readings of `source` and of `image`."""

    image: Image.Image
    source: Path | Image.Image
    changes: Probabilities  # what was asked for, with what the groups imply
    before: Probabilities
    after: Probabilities
    caveats: dict[str, str]

    @property
    def failed(self) -> list[str]:
        """The changes that do not read back. A slider between 0.25 and 0.75 asks for neither side."""
        decided = {name: value > 0.5 for name, value in self.changes.items() if abs(value - 0.5) >= 0.25}
        return [name for name, present in decided.items() if (self.after[name] > 0.5) != present]

    @property
    def succeeded(self) -> bool:
        """Whether the reader sees every change in the result."""
        return not self.failed

    took, missed = succeeded, failed  # their former names


@dataclass(frozen=True, kw_only=True)
class Imputation(Result):
    """`concepts` is the vector that filled the mask: one draw from the distribution whose marginals are `marginals`."""

    image: Image.Image
    source: Path | Image.Image
    marginals: Probabilities
