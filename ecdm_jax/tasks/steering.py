"""Draw a prompt's images with concepts changed by a teacher, and let a reader say whether that worked."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.diffusion.paths import Paths, PathSampler, Steering
from ecdm_jax.readers.interface import ConceptReader, Reading
from ecdm_jax.readers.scoring import logits
from ecdm_jax.readers.thresholds import rescaled
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import save_image
from ecdm_jax.tasks.teachers import Changes, Teacher

log = logging.getLogger(__name__)

# From gentle to hard. The first leaves the layout to the plain prompt.
LEVELS = (Steering(1.0, 0.8), Steering(1.5, 1.0), Steering(2.5, 1.0), Steering(4.0, 1.0))
TRIED = 8  # images in the trial of one wording at one level
GOOD, USABLE = 0.85, 0.5  # shares of those in which the reader sees the change
APART = 1.5  # logits of words for each unit of strength, between images steered towards a concept and away from it

Seen = Float[np.ndarray, "images concepts"]  # NaN where the reader abstains
Shown = Bool[np.ndarray, "images concepts"]


class Trial(NamedTuple):
    teacher: Teacher
    level: int
    success: float
    paths: Paths
    seen: Seen


@dataclasses.dataclass(frozen=True)
class Steerer:
    """`failures` is a folder for the images of trials that fail, so that the user can see why."""

    paths: PathSampler
    reader: ConceptReader
    failures: Path
    thresholds: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def draw(
        self,
        teacher: Teacher,
        changes: Changes,
        indices: np.ndarray,
        levels: np.ndarray | int,
        away: np.ndarray | float = 1.0,
    ) -> Paths:
        def terms(rows: np.ndarray) -> tuple[Conditioning, ...]:
            own = self.paths.embedded(changes.prompts[rows])
            return own, *teacher.steer(changes.rows(rows), self.paths.embedded)

        return self.paths.draw(terms, indices, Steering(*np.array(LEVELS)[levels].T)._replace(away=away))

    def reading(self, paths: Paths) -> Reading:
        pictures = self.paths.pictures(paths)
        probabilities, abstained, _ = self.reader.read([pictures[row] for row in self.paths.padded(len(pictures))])
        probabilities = rescaled(probabilities[: len(pictures)], self.reader.vocabulary, self.thresholds)
        return Reading(probabilities.astype(np.float32), abstained[: len(pictures)])

    def read(self, paths: Paths) -> Seen:
        probabilities, abstained, _ = self.reading(paths)
        return np.where([[reason is None] for reason in abstained], probabilities, np.float32("nan"))

    def is_from_words(self, concept: str) -> bool:
        return self.reader.records()[self.reader.vocabulary.concept_index(concept)].basis == "words"

    def best_trial(self, teacher: Teacher, concept: str, changes: Changes, indices: np.ndarray) -> Trial:
        """The first wording that works in nearly every image, at the gentlest level; or else the best.

        Only the two best wordings go on to a higher level. Words that the model does not know are never forced.
        Words may say yes to any image, so they must also tell each from the same one steered the other way.
        """
        vocabulary, indices = self.reader.vocabulary, indices[:TRIED]
        changes = changes.rows(np.arange(len(indices)))
        k, named = vocabulary.concept_index(concept), np.flatnonzero(changes.named.any(0))
        candidates = teacher.candidates([concept, *(vocabulary.concepts[other] for other in named if other != k)])
        trials: list[Trial] = []
        for level in range(len(LEVELS)):
            for candidate in candidates:
                paths = self.draw(candidate, changes, indices, level)
                seen = self.read(paths)
                right = np.abs(seen[:, k] - changes.wanted[:, k]) < 0.5
                if right.any() and self.is_from_words(concept):
                    opposite = self.read(self.draw(candidate, changes.reversed(), indices, level))
                    gaps = np.where(changes.wanted, 1, -1) * (logits(seen) - logits(opposite))
                    right &= gaps[:, k] > APART * LEVELS[level].strength
                trials.append(Trial(candidate, level, float(right.mean()), paths, seen))
                if trials[-1].success >= GOOD:
                    return trials[-1]
            best = sorted(trials[-len(candidates) :], key=lambda trial: -trial.success)[:2]
            if not (candidates := [x.teacher for x in best if not x.teacher.unknown_words(concept)]):
                break
        return max(trials, key=lambda trial: trial.success)

    def why_unusable(self, trial: Trial, prompt: str, concept: str, present: bool) -> str | None:
        """None if the trial has succeeded. Otherwise its images are saved."""
        asking = trial.teacher.asking(prompt, concept)
        if trial.success >= USABLE:
            if asking:
                log.info("%r is steered with the prompt %r.", concept, asking)
            return None
        strip = Image.fromarray(np.hstack([np.asarray(picture) for picture in self.paths.pictures(trial.paths)]))
        place = self.failures / "failed-trial.png"
        place = save_image(strip, place) if hosts.is_first() else place
        problem = (
            f"Asked to draw {prompt!r} {'with' if present else 'without'} {concept!r}, the model does so in only "
            f"{trial.success * len(trial.seen):.0f} of {len(trial.seen)} images, as the reader sees them. "
        )
        if asking:
            problem += f"The best wording was {asking!r}. "
        if unknown := trial.teacher.unknown_words(concept):
            problem += f"Its tokenizer does not know {', '.join(map(repr, unknown))}. "
        return f"{problem}The images are in {place}. {trial.teacher.advice}"


def shown(seen: Seen, vocabulary: Vocabulary) -> Shown:
    """A group's likeliest concept is shown if they are likely together."""
    has = seen > 0.5
    for group in vocabulary.group_indices:
        likeliest = seen[:, group].argmax(1)[:, None] == np.arange(len(group))
        has[:, group] = likeliest & (seen[:, group].sum(1, keepdims=True) > 0.5)
    return has


def with_shares(had: Shown, scores: Seen, shares: dict[int, float], vocabulary: Vocabulary) -> Shown:
    """What each image should show: a concept's share goes to those that score highest. The rest stays as it `had` it.

    An image that loses one concept of a group gets the likeliest rival that has no share.
    """
    wanted = had.copy()
    for group in vocabulary.traits:
        stated, others = [k for k in group if k in shares], [k for k in group if k not in shares]
        free = np.ones(len(scores), bool)
        for k in stated:
            lead = scores[:, k] - had[:, [other for other in stated if other != k]].any(1) / 2
            chosen = np.flatnonzero(free)[np.argsort(-lead[free], kind="stable")][: round(shares[k] * len(scores))]
            wanted[:, k], free[chosen] = np.isin(np.arange(len(scores)), chosen), False
        if stated and others:
            likeliest = scores[:, others].argmax(1)[:, None] == np.arange(len(others))
            wanted[:, others] = likeliest & (free & had[:, group].any(1))[:, None]
    return wanted
