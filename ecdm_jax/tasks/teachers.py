"""A teacher says how to steer a prompt's image, so that it gains some concepts and loses others."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.prompts import Tokenizer
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.phrases import Phrase
from ecdm_jax.data.wordings import WORDINGS, spelled_out
from ecdm_jax.energy.model import ConceptModel

Embed = Callable[[Sequence[str]], Conditioning]


class Changes(NamedTuple):
    """A row for each image. `named` are the concepts to steer, towards their value in `wanted`."""

    prompts: np.ndarray
    wanted: Bool[np.ndarray, "images concepts"]
    named: Bool[np.ndarray, "images concepts"]

    def rows(self, indices: np.ndarray) -> "Changes":
        return Changes(*(array[indices] for array in self))

    def reversed(self) -> "Changes":
        return self._replace(wanted=self.wanted ^ self.named)


@runtime_checkable
class Teacher(Protocol):
    def steer(self, changes: Changes, embed: Embed) -> tuple[Conditioning, Conditioning]:
        """The conditioning to move towards, and that to move away from."""
        ...

    def candidates(self, concepts: Sequence[str]) -> list["Teacher"]:
        """Itself, with each way of asking for these concepts that is worth a trial. The first concept is on trial."""
        ...

    def asking(self, prompt: str, concept: str) -> str | None:
        """The prompt with which it asks for the concept, if it uses one."""
        ...

    def unknown_words(self, concept: str) -> list[str]:
        """Those in its asking that mean nothing to the model."""
        ...

    @property
    def least_away(self) -> float:
        """The least weight for the conditioning to move away from. 1 if only the difference has a meaning."""
        ...

    @property
    def advice(self) -> str:
        """What to do if it cannot draw a concept."""
        ...


@dataclasses.dataclass(frozen=True)
class ConceptTeacher:
    """A run's D_c, with the named concepts as they are wanted, against the same with those reversed."""

    model: ConceptModel
    least_away: float = 1.0
    advice: str = "Train the run further."

    def steer(self, changes: Changes, embed: Embed) -> tuple[Conditioning, Conditioning]:
        towards, away = (x.astype(np.float32) for x in (changes.wanted, changes.reversed().wanted))
        return self.model.conditioning(towards), self.model.conditioning(away)

    def candidates(self, concepts: Sequence[str]) -> list[Teacher]:
        return [self]

    def asking(self, prompt: str, concept: str) -> str | None:
        return None

    def unknown_words(self, concept: str) -> list[str]:
        return []


@dataclasses.dataclass(frozen=True)
class WrittenTeacher:
    """The model itself, under prompts that spell out what is to come and what is to go.

    Attributes:
        given: The user's wordings for each concept. They are tried in place of ours.
        chosen: The wording of each concept that has had its trial.
    """

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    given: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)
    least_away: float = 0.25
    advice: str = (
        "If the model does not draw it, give a prompt that does with `wordings`. If the reader does not see it, "
        "name it in other words, or give `labels`."
    )

    def steer(self, changes: Changes, embed: Embed) -> tuple[Conditioning, Conditioning]:
        towards, away = [], []
        for prompt, wanted, named in zip(*changes, strict=True):
            values = {self.vocabulary.concepts[k]: bool(wanted[k]) for k in np.flatnonzero(named)}
            values = {name: value for name, value in values.items() if name in self.chosen or self._is_known(name)}
            towards.append(self._spelled(str(prompt), values))
            away.append(self._spelled(str(prompt), {name: not value for name, value in values.items()}))
        return embed(towards), embed(away)

    def candidates(self, concepts: Sequence[str]) -> list[Teacher]:
        """The other concepts, such as rivals, take the same wording if they have none."""
        first, *others = concepts
        free = [name for name in others if name not in {*self.chosen, *self.given} and self._is_known(name)]
        if first in self.given:
            choices = [{first: wording} for wording in self.given[first]]
        else:
            choices = [dict.fromkeys([first, *free], wording) for wording in WORDINGS]
        return [dataclasses.replace(self, chosen={**self.chosen, **choice}) for choice in choices]

    def asking(self, prompt: str, concept: str) -> str:
        return self._spelled(prompt, {concept: not self._phrase(concept).absent})

    def unknown_words(self, concept: str) -> list[str]:
        return self.tokenizer.unknown_words(self.asking("", concept))

    def _is_known(self, concept: str) -> bool:
        return concept in self.given or not self.unknown_words(concept)

    def _spelled(self, prompt: str, values: Mapping[str, bool]) -> str:
        """Text encoders ignore negation. So "no beard" is asked for by steering away from a beard."""
        phrases = {}
        for name, value in values.items():
            phrase = self._phrase(name)
            if text := phrase.present if value else phrase.absent:
                phrases[text] = self.chosen.get(name) or self.given.get(name, WORDINGS)[0]
        return spelled_out(prompt, phrases)

    def _phrase(self, concept: str) -> Phrase:
        """The user's wording asks for the concept as it is named."""
        return Phrase(concept, None) if concept in self.given else Phrase.of(concept)
