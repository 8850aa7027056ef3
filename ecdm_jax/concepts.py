"""The vocabulary: names of concepts and classes, groups that exclude each other, and "name=value" settings."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ecdm_jax.errors import InputError, unknown_name

Settings = Mapping[str, float] | Iterable[str]
TOLERANCE = 1e-4
MOST_NAMED = 5  # in a note
SIGN = re.compile(r"(\+|(?<![^\W_])-)(?=\.?\d)")  # of a number. A hyphen straight after a word, as in "type-2", is none
SPACE = re.compile(rf"(?<=\w)(?!{SIGN.pattern})[_+-](?=\w|{SIGN.pattern})")


class Labels(NamedTuple):
    """Concept values in [0, 1] and which of them are known, both shaped [..., concepts]. Unknown values are 0."""

    values: Any
    known: Any


def fold(name: str) -> str:
    """The form in which names are compared: letter case, spacing and the spelling of a space do not matter.

    The sign of a number does: "age-2" is not "age+2", and "weight_-1" is not "weight_1".
    """
    return " ".join(SPACE.sub(" ", unicodedata.normalize("NFKC", name).casefold()).split())


def spelling_notes(names: Iterable[str | None]) -> list[str]:
    """A note on the different names that `fold` makes one class of, if there are any."""
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(filter(None, names)):
        spellings.setdefault(fold(name), []).append(name)
    merged = [" and ".join(map(repr, each)) for each in spellings.values() if len(each) > 1]
    if not merged:
        return []
    listed = "; ".join(merged[:MOST_NAMED])
    if len(merged) > MOST_NAMED:
        listed += f"; and {len(merged) - MOST_NAMED:,} more"
    return [f"Names that differ only in letter case or in how a space is spelled are one class: {listed}."]


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Exactly one concept of each group is present in an image. `aliases` are a data set's own spellings."""

    concepts: tuple[str, ...]
    classes: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        for kind, names in (("concepts", self.concepts), ("classes", self.classes)):
            seen: dict[str, str] = {}
            for name in names:
                if fold(name) in seen:
                    raise InputError(f"Two {kind} have the same name: {seen[fold(name)]!r} and {name!r}.")
                seen[fold(name)] = name

    def concept_index(self, name: str) -> int:
        return self._index("concept", name, self.concepts)

    def class_index(self, name: str) -> int:
        if not self.classes:
            raise InputError(f"Unknown class {name!r}: this run was trained without classes.")
        return self._index("class", name, self.classes)

    def _index(self, kind: str, name: str, names: tuple[str, ...]) -> int:
        spellings = {fold(alias): names.index(target) for alias, target in self.aliases if target in names}
        spellings |= {fold(known): index for index, known in enumerate(names)}
        if fold(name) not in spellings:
            raise unknown_name(kind, name, names)
        return spellings[fold(name)]

    def class_in(self, prompt: str) -> int | None:
        """The class that a free-text prompt names; the longest name wins, so that "Fish Crow" beats "Crow"."""
        named = [name for name in self.classes if re.search(rf"(?<!\w){re.escape(fold(name))}(?!\w)", fold(prompt))]
        return self.classes.index(max(named, key=len)) if named else None

    @functools.cached_property
    def group_indices(self) -> list[list[int]]:
        return [[self.concepts.index(name) for name in group] for group in self.groups]

    @property
    def traits(self) -> list[list[int]]:
        """The groups, and each other concept on its own."""
        grouped = {k for group in self.group_indices for k in group}
        return [*self.group_indices, *([k] for k in range(len(self.concepts)) if k not in grouped)]

    @property
    def families(self) -> list[list[int]]:
        """Concepts that a person corrects together: a group, or CUB's values of one attribute, such as wing colour."""
        names = {name: alias.partition("::")[0] for alias, name in self.aliases if "::" in alias}
        names |= {name: group[0] for group in self.groups for name in group}
        members: dict[str, list[int]] = {}
        for index, name in enumerate(self.concepts):
            members.setdefault(names.get(name, name), []).append(index)
        return list(members.values())

    def named(self, values: Iterable[Any]) -> dict[str, float]:
        return {name: float(value) for name, value in zip(self.concepts, values, strict=True)}

    def settings(self, settings: Settings = ()) -> Labels:
        """Read `{"red crown": 1}` or `["red crown=1"]`, and refuse settings that cannot all hold."""
        if isinstance(settings, Mapping):
            pairs = list(settings.items())
        else:
            pairs = [_split(text) for text in ([settings] if isinstance(settings, str) else settings)]
        values, known = np.zeros(len(self.concepts), np.float32), np.zeros(len(self.concepts), bool)
        for name, value in pairs:
            index = self.concept_index(name)
            if not 0 <= value <= 1:
                raise InputError(f"The value {value:g} for {name!r} is outside [0, 1].")
            if known[index] and abs(values[index] - value) > TOLERANCE:
                raise InputError(f"Two settings contradict each other: {name!r} is {values[index]:g} and {value:g}.")
            values[index], known[index] = value, True
        if conflict := self.conflict(Labels(values, known)):
            raise InputError(f"These settings contradict each other: {conflict}.")
        return self.deduce(Labels(values, known))

    def conflict(self, labels: Labels) -> str | None:
        """Describes the first group in one row of labels whose values cannot add up to 1."""
        for group in self.group_indices:
            total = labels.values[group].sum()
            if total > 1 + TOLERANCE or (labels.known[group].all() and total < 1 - TOLERANCE):
                given = ", ".join(f"{self.concepts[k]}={labels.values[k]:g}" for k in group if labels.known[k])
                return f"{given}, but exactly one concept of their group is present, so the group must add up to 1"
        return None

    def deduce(self, labels: Labels) -> Labels:
        """Add what the groups imply: a red crown is not black, and a crown that is neither of those is yellow."""
        values, known = labels.values.copy(), labels.known.copy()
        for group in self.group_indices:
            left, open_cells = 1 - values[..., group].sum(-1, keepdims=True), ~known[..., group]
            settled = open_cells & ((left < TOLERANCE) | (open_cells.sum(-1, keepdims=True) == 1))
            values[..., group] = np.where(settled, np.maximum(left, 0), values[..., group])
            known[..., group] |= settled
        return Labels(values, known)


def _split(setting: str) -> tuple[str, float]:
    name, equals, value = setting.rpartition("=")
    try:
        return name.strip(), float(value if equals else "")
    except ValueError:
        raise InputError(f'Cannot read the setting {setting!r}. Write it as "name=value", from 0 to 1.') from None
