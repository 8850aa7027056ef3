"""The first stage of an audit: a plan of the pictures to read, and what the reader saw in each."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.readers.interface import ReaderSummary, Reading
from ecdm_jax.readers.results import Picture, Probabilities
from ecdm_jax.runtime.storage import digest


@dataclasses.dataclass(frozen=True)
class Group:
    """The pictures of one class or, in a test of adherence, those whose prompt `asked` for one concept."""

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
    """One picture. `id` is a hash of its file or, if it has none yet, of all that decides how it is drawn."""

    name: str  # in audit.json and verify.csv
    id: str
    group: int
    path: Path | None = None
    prompt: str | None = None
    seed: int | None = None
    index: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    source: str  # the model or the folder, with no absolute path
    vocabulary: Vocabulary
    reader_key: str
    groups: list[Group]
    entries: list[Entry]
    settings: dict[str, Any]  # the run, the reader and the sampler, for the report
    caveats: dict[str, str] = dataclasses.field(default_factory=dict)  # concepts that the run cannot tell apart
    keeps_pictures: bool = False  # in the audit's folder, under their names

    @functools.cached_property
    def id(self) -> str:
        """The same for two plans that give the same readings."""
        pictures = [(entry.name, entry.id, self.groups[entry.group].key) for entry in self.entries]
        return digest([self.reader_key, self.vocabulary.concepts, pictures])[:12]

    def concepts_of(self, group: int) -> tuple[str, ...]:
        asked = self.groups[group].asked
        return (asked,) if asked else self.vocabulary.concepts

    def counterpart(self, group: Group) -> int | None:
        return next((index for index, ours in enumerate(self.groups) if ours.key == group.key), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Readings:
    """A row for each entry of the plan. `checks` are a person's answers: 1, 0, or NaN where there is none."""

    plan: Plan
    reader: ReaderSummary
    reading: Reading
    pictures: list[Picture]
    checks: Float[np.ndarray, "pictures concepts"] | None = None

    def rows(self, group: int) -> Int[np.ndarray, " rows"]:
        """The group's pictures on which the reader did not abstain, in a random order that never changes."""
        return self._rows[group]

    def size(self, group: int) -> int:
        """With the pictures that could not be read."""
        return int(self._sizes[group])

    def probabilities(self, concept: str) -> Float[np.ndarray, " pictures"]:
        return self.reading.probabilities[:, self._columns[concept]]

    def answers(self, concept: str) -> Float[np.ndarray, " pictures"]:
        return np.full(len(self.pictures), np.nan) if self.checks is None else self.checks[:, self._columns[concept]]

    @functools.cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.plan.vocabulary.concepts)}

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount([entry.group for entry in self.plan.entries], minlength=len(self.plan.groups))

    @functools.cached_property
    def _rows(self) -> list[np.ndarray]:
        entries = self.plan.entries
        rows: list[list[int]] = [[] for _ in self.plan.groups]
        for row in sorted(range(len(entries)), key=lambda row: digest([entries[row].id, entries[row].name])):
            if not self.reading.abstained[row]:
                rows[entries[row].group].append(row)
        return [np.array(members, int) for members in rows]
