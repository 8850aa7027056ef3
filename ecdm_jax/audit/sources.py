"""What an audit needs of its images, wherever they come from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from ecdm_jax.audit.criteria import Check
from ecdm_jax.audit.hypotheses import ROUND
from ecdm_jax.audit.readings import Entry, Group, Plan
from ecdm_jax.data.pictures.images import safe_name
from ecdm_jax.readers.interface import ConceptReader, Reading
from ecdm_jax.readers.results import Picture

PICTURES_AT_ONCE = 64


@runtime_checkable
class Generator(Protocol):
    """Anything that gives an image for a prompt and a seed. `diffusion.sampler.Sampler` is ours."""

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> Sequence[Picture]: ...


@dataclasses.dataclass(frozen=True)
class Source:
    """A plan, and the means to carry it out. With no `generator`, the images are files.

    A plan in rounds has every image that may be drawn.
    """

    name: str  # as the user gave it
    plan: Plan
    reader: ConceptReader
    generator: Generator | None = None
    at_once: int = PICTURES_AT_ONCE  # on each host, between two saves
    round_size: int = ROUND  # images of each prompt
    known: Reading | None = None  # what this reader saw in an earlier audit
    checks: Sequence[Check] = ()  # a person's answers in that audit
    rest: Sequence[Entry] = ()  # a folder's images of the classes that are not audited
    require_unchanged: Callable[[], None] = lambda: None  # refuses saved images that it would no longer draw

    def prompts_of(self, entries: Sequence[Entry]) -> list[str]:
        return [self.plan.groups[entry.group].prompt or entry.prompt or "" for entry in entries]

    def read(self, entries: Sequence[Entry], start: int) -> tuple[Sequence[Picture], Reading]:
        """`start` is the row of the first of them."""
        prompts = self.prompts_of(entries)
        pictures: Sequence[Picture] = [entry.path for entry in entries if entry.path]
        if self.generator:
            pictures = self.generator.draw(prompts, [entry.index or 0 for entry in entries])
        if self.known:
            return pictures, self.known.rows(range(start, start + len(entries)))
        return pictures, self.reader.read(pictures, prompts)


class Sources(NamedTuple):
    """As in `Sides`."""

    audited: Source
    against: Source | None = None
    reference: Source | None = None


def picture_name(folder: str, index: int, key: str, group: Group, origin: str) -> str:
    """Of an image that an audit keeps. The key keeps checks of another audit's from passing for checks of these."""
    return f"{folder}/{index:05d}-{key[:6]}-{safe_name(group.class_name or 'sample')}-{origin}.png"
