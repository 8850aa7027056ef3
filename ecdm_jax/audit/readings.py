"""The first stage of an audit: a plan of the images to read, and what the reader saw in each."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.readers.interface import WHOLE_PROMPTS, ReaderSummary, Reading
from ecdm_jax.readers.results import Picture, Probabilities
from ecdm_jax.runtime.storage import digest


@dataclasses.dataclass(frozen=True)
class Group:
    """The images of one class or, in a test of adherence, those whose prompt `asked` for one concept."""

    class_name: str | None
    prompt: str | None = None
    expected: Probabilities = dataclasses.field(default_factory=dict)  # by the run
    asked: str | None = None

    @property
    def key(self) -> tuple[str, str]:
        """The same for groups of two audits that can be compared."""
        return fold(self.class_name or ""), fold(self.asked or "")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One image. `id` is a hash of its file or, if it has none yet, of all that decides how it is drawn."""

    name: str  # in audit.json and verify.csv
    id: str
    group: int
    path: Path | None = None
    prompt: str | None = None
    seed: int | None = None
    index: int | None = None
    also_in: Sequence[int] = ()  # in a test of adherence, the groups of the other concepts that its prompt names
    copies: int = 0  # in its class, with no recorded seed. A generator that has collapsed may have drawn them

    @property
    def groups(self) -> tuple[int, ...]:
        return self.group, *self.also_in

    @property
    def noise(self) -> tuple[int, int] | None:
        """The same for two images that started from the same noise."""
        return None if self.seed is None else (self.seed, self.index or 0)


@dataclasses.dataclass(frozen=True)
class SetAside:
    """A file that counts in no rate.

    Attributes:
        image: Its path inside the audited folder.
        reason: Why, such as "a thumbnail" or "a copy of a.png".
        unreadable: Whether it is a sample that was lost. Too many of those leave a class undecided.
        group: The index of that sample's class, if it is known.
    """

    image: str
    reason: str
    unreadable: bool = False
    group: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    source: str  # the model or the folder, with no absolute path
    vocabulary: Vocabulary
    reader_key: str
    groups: list[Group]
    entries: list[Entry]
    provenance: Provenance = dataclasses.field(default_factory=Provenance)
    known_classes: bool = False  # whether the vocabulary lists all that exist, as a run's does
    keeps_pictures: bool = False  # in the audit's folder, under their names
    set_aside: list[SetAside] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    missing_classes: list[str] = dataclasses.field(default_factory=list)  # named by the folder, but with no image
    chosen: bool = False  # whether the user named the classes, so that others are left out on purpose
    in_rounds: bool = False  # whether entries are added until the audit is decided
    from_function: bool = False  # then an entry's id does not say what its image shows

    @property
    def adherence(self) -> bool:
        return any(group.asked for group in self.groups)

    @property
    def whole_prompts(self) -> bool:
        """Whether each image is held against all of its own prompt, and not against concepts."""
        return self.vocabulary.concepts == WHOLE_PROMPTS.concepts and self.adherence

    @functools.cached_property
    def id(self) -> str:
        """The same for two plans that give the same readings. In rounds, it stays the same as the plan grows."""
        keys = [group.key for group in self.groups]
        entries = [series[0] for series in self.series.values()] if self.in_rounds else self.entries
        pictures = [(entry.name, entry.id, *(keys[group] for group in entry.groups)) for entry in entries]
        identity = [self.reader_key, self.vocabulary.concepts, pictures]
        return digest([*identity, "in rounds"] if self.in_rounds else identity)[:12]

    @functools.cached_property
    def series(self) -> dict[tuple[int, str | None], list[Entry]]:
        """The entries of each prompt in each group, in the order in which they are drawn."""
        series: dict[tuple[int, str | None], list[Entry]] = {}
        for entry in self.entries:
            series.setdefault((entry.group, entry.prompt), []).append(entry)
        return series

    def concepts_of(self, group: int) -> tuple[str, ...]:
        asked = self.groups[group].asked
        return (asked,) if asked else self.vocabulary.concepts

    def counterpart(self, group: Group) -> int | None:
        return self._places.get(group.key)

    @functools.cached_property
    def members(self) -> list[list[int]]:
        """The rows of each group, in a random order that never changes. In rounds, that of drawing is one."""
        entries, members = self.entries, [list[int]() for _ in self.groups]
        rows = list(range(len(entries)))
        if not self.in_rounds:
            rows.sort(key=lambda row: digest([entries[row].id, entries[row].name]))
        for row in rows:
            for group in entries[row].groups:
                members[group].append(row)
        return members

    def twins_in(self, other: "Plan", group: int) -> list[tuple[int, int]]:
        """Each member of our group that the other plan drew with the same class and noise: our row, and its row."""
        theirs = other.counterpart(self.groups[group])
        by_noise = {other.entries[row].noise: row for row in ([] if theirs is None else other.members[theirs])}
        by_noise.pop(None, None)
        return [(row, by_noise[noise]) for row in self.members[group] if (noise := self.entries[row].noise) in by_noise]

    def size(self, group: int) -> float:
        """With the files that cannot be read. Those of no known class are spread over all classes."""
        return len(self.members[group]) * (1 + self._unreadable[None] / len(self.entries)) + self._unreadable[group]

    @functools.cached_property
    def _unreadable(self) -> Counter[int | None]:
        return Counter(each.group for each in self.set_aside if each.unreadable)

    @functools.cached_property
    def _places(self) -> dict[tuple[str, str], int]:
        return {group.key: index for index, group in reversed(list(enumerate(self.groups)))}


@dataclasses.dataclass(frozen=True, eq=False)
class Readings:
    """A row for each entry of the plan. `checks` are a person's answers: 1, 0, or NaN where there is none."""

    plan: Plan
    reader: ReaderSummary
    reading: Reading
    pictures: list[Picture]
    checks: Float[np.ndarray, "pictures concepts"] | None = None

    def rows(self, group: int) -> Int[np.ndarray, " rows"]:
        """The group's images on which the reader did not abstain, in the order of `Plan.members`."""
        return self._rows[group]

    def probabilities(self, concept: str) -> Float[np.ndarray, " pictures"]:
        return self.reading.probabilities[:, self._columns[concept]]

    def answers(self, concept: str) -> Float[np.ndarray, " pictures"]:
        if self.checks is None:
            return np.broadcast_to(np.nan, len(self.pictures))
        return self.checks[:, self._columns[concept]]

    @functools.cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.plan.vocabulary.concepts)}

    @functools.cached_property
    def _rows(self) -> list[np.ndarray]:
        abstained = self.reading.abstained
        return [np.array([row for row in rows if not abstained[row]], int) for rows in self.plan.members]


class Sides(NamedTuple):
    """The audited images, those that they are compared with, and those whose rates are expected."""

    audited: Readings
    against: Readings | None = None
    reference: Readings | None = None

    @property
    def others(self) -> list[Readings]:
        return [side for side in (self.against, self.reference) if side]

    @property
    def present(self) -> list[Readings]:
        return [self.audited, *self.others]

    def map(self, change: Callable[[Readings], Readings]) -> "Sides":
        return Sides(change(self.audited), *(side and change(side) for side in (self.against, self.reference)))
