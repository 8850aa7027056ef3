"""Stated shares are taught by the prompt's own images, of which as few as possible are edited.

The LoRA has only the noise to tell it which images get a concept. If they were picked at random, it would learn the
mean of both teachers, and draw half a concept in every image. So those are picked whose noise already leans that way.
"""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from ecdm_jax.errors import InputError
from ecdm_jax.readers.thresholds import rescaled
from ecdm_jax.repair.calibrating import negations, thresholds_of
from ecdm_jax.repair.correcting import Aims, Measurement
from ecdm_jax.repair.examples import TeacherImages
from ecdm_jax.repair.targets import Target
from ecdm_jax.tasks.steering import LEVELS, Steerer, shown, with_shares
from ecdm_jax.tasks.teachers import Changes, Teacher

log = logging.getLogger(__name__)

UNCLEAR, ACCEPTED = 0.25, 0.4  # distances of a reading from what is wanted: that calls for an edit; that ends one
ATTEMPTS = 4  # at one edit. The last is only for a removal that started gently
PAIRS = 32  # images before and after an edit, whose mean difference is the concept's direction
LEANING = 0.2  # the weight of the noise's leaning, beside the reader's score
SMALL_MISS = 0.03
POOL, STRATA = 8, 8  # noises for each that is measured; parts into which each direction cuts them


class Edited:
    def __init__(self, steerer: Steerer, teacher: Teacher, target: Target, prompts: Sequence[str], count: int) -> None:
        self.steerer, self.teacher, self.target = steerer, teacher, target
        self.vocabulary, self.count = steerer.reader.vocabulary, count
        self.aims, own = Aims.of(steerer.reader, target), self._own_images(np.resize(prompts, count))
        self.thresholds = thresholds_of(steerer, teacher, own, self.aims)
        self.steerer = dataclasses.replace(steerer, thresholds=self.thresholds)
        seen = rescaled(own.seen, self.vocabulary, self.thresholds)
        self.own, self.had = dataclasses.replace(own, asked=seen, seen=seen), shown(seen, self.vocabulary)
        self.shares = self._fitted(self._first_shares())
        self.obstacles: dict[str, str] = {}
        self._levels: dict[int, int] = {}  # by concept: that at which its trial succeeded
        self._directions: dict[int, np.ndarray] = {}
        self._edits: dict[tuple[int, bytes], TeacherImages | None] = {}
        self._tried: set[int] = set()
        self._first_away = teacher.least_away
        self._try_concepts()
        if not (self.can_teach or self.obstacles):
            log.warning(
                "%s: by the model's own drawings, its rates are as expected already. To measure the words' errors, "
                "answer an audit's verify.html.",
                target.name,
            )

    @property
    def can_teach(self) -> bool:
        """Where the thresholds alone meet the shares, a LoRA would be credited with a repair that it never made."""
        return bool(self._levels) or not (self.obstacles or self.thresholds)

    @property
    def asking(self) -> list[str]:
        prompts = (self.teacher.asking(self.target.prompt, self.vocabulary.concepts[k]) for k in self._levels)
        return [prompt for prompt in prompts if prompt]

    def images(self) -> TeacherImages:
        """An edit that the reader does not accept is left out."""
        wanted, stated = self._wanted(), self._stated
        named = (wanted != self.had) | (stated & (np.abs(self.own.seen - wanted) > UNCLEAR))
        keys = {int(row): (int(row), wanted[row].tobytes()) for row in np.flatnonzero(named.any(1))}
        if len(new := np.array([row for row, key in keys.items() if key not in self._edits], int)):
            edits = self._edit(Changes(self.own.prompts, wanted, named).rows(new), self.own.indices[new])
            self._edits |= {keys[row]: edit for row, edit in zip(new, edits, strict=True)}
        accepted = [edit for key in keys.values() if (edit := self._edits[key]) is not None]
        if len(new):
            counts = len(keys), len(wanted), len(accepted)
            log.info("%s: %d of %d images are edited, and the reader accepts %d.", self.target.name, *counts)
        images = TeacherImages.joined(self.own.rows(np.flatnonzero(~named.any(1))), *accepted)
        return images if len(images.indices) else self.own

    def indices_to_measure(self) -> np.ndarray:
        """Evenly spread over the leanings, which decide most of the outcome. That takes much noise out of a rate."""
        if not self._directions:
            return self.steerer.paths.new_indices(self.count)
        pool = self.steerer.paths.new_indices(POOL * self.count)
        leanings = _ranks(self.steerer.paths.noise(pool) @ np.stack([*self._directions.values()], axis=1))
        order = np.lexsort([leanings[:, -1], *(STRATA * leanings[:, :-1].T).astype(int)])
        return pool[order[POOL // 2 :: POOL]]

    def is_worth_correcting(self, measurement: Measurement) -> bool:
        beyond_chance = np.abs(measurement.missing) > np.maximum(measurement.noise / 2, SMALL_MISS)
        return bool(beyond_chance[self._stated].any())

    def corrected(self, measurement: Measurement | None, turn: int) -> tuple[TeacherImages, np.ndarray]:
        """What the LoRA lacks of a share is added to the share that it is taught. Past 0 or 1, removals get harder."""
        if measurement:
            shift = measurement.shift(turn)
            shares = {k: float(x + shift[k]) for k, x in self.shares.items()}
            self.shares = self._fitted({k: min(max(x, 0.0), 1.0) for k, x in shares.items()})
            if self._first_away < 1 and any(not 0 <= x <= 1 and not self._is_absolute[k] for k, x in shares.items()):
                self._first_away, self._edits = min(2 * self._first_away, 1), {}
            self._try_concepts()
        images = self.images()
        return images, np.full(len(images.indices), 1.0 if measurement else 0.0)

    @property
    def _stated(self) -> Bool[np.ndarray, " concepts"]:
        return np.isin(np.arange(len(self.vocabulary.concepts)), list(self.shares))

    @property
    def _is_absolute(self) -> list[bool]:
        return [self.target.shares.get(name) in (0, 1) for name in self.vocabulary.concepts]

    def _own_images(self, prompts: np.ndarray) -> TeacherImages:
        indices = self.steerer.paths.new_indices(len(prompts))
        seen = self.steerer.read(paths := self.steerer.paths.of_prompts(prompts, indices))
        readable = np.flatnonzero(~np.isnan(seen).any(1))
        if len(readable) < len(prompts) / 2:
            raise InputError(
                f"{len(prompts) - len(readable)} of {len(prompts)} images of {self.target.prompt!r} are blank, noise "
                "or off-subject to the reader. Look at the model's images, and check the `subject`."
            )
        return TeacherImages(seen, seen, paths, prompts, indices).rows(readable)

    def _first_shares(self) -> dict[int, float]:
        """A rate that is well inside its range stays as it is."""
        aims, rates = self.aims, self.had.mean(0)
        ranges = {goal.concept for goal in self.target.goals if goal.expectation.low < goal.expectation.high}
        shares = {}
        for name, share in self.target.shares.items():
            k = self.vocabulary.concept_index(name)
            shares[k] = float(rates[k]) if name in ranges and aims.low[k] <= rates[k] <= aims.high[k] else share
        return shares

    def _fitted(self, shares: dict[int, float]) -> dict[int, float]:
        """So that a group's shares can hold together: those with room in their range give way, or take what is left."""
        shares = dict(shares)
        for group in self.vocabulary.group_indices:
            stated = [k for k in group if k in shares]
            values = np.array([shares[k] for k in stated])
            left = self.had[:, group].any(1).mean() - values.sum() if stated == group else 0
            if (excess := values.sum() - 1) > 0:
                values -= _spread(excess, values - self.aims.low[stated])
            elif left > 0:
                values += _spread(left, self.aims.high[stated] - values)
            shares |= dict(zip(stated, (values / max(values.sum(), 1)).tolist(), strict=True))
        return shares

    def _try_concepts(self) -> None:
        """Each concept that has to move gets a trial, those that rise first. One that fails it loses its share."""
        gaps = {k: share - self.had[:, k].mean() for k, share in self.shares.items() if k not in self._tried}
        for k in sorted(gaps, key=lambda k: -gaps[k]):
            if abs(gaps[k]) > SMALL_MISS:
                self._tried.add(k)
                self._try(k, rises=bool(gaps[k] > 0))

    def _try(self, k: int, rises: bool) -> None:
        name, rows = self.vocabulary.concepts[k], np.flatnonzero(self.had[:, k] != rises)[:PAIRS]
        wanted = with_shares(self.had, self.own.seen, {k: float(rises)}, self.vocabulary)
        changes, indices = Changes(self.own.prompts, wanted, wanted != self.had).rows(rows), self.own.indices[rows]
        trial = self.steerer.best_trial(self.teacher, name, changes, indices)
        if problem := self.steerer.why_unusable(trial, self.target.prompt, name, rises):
            self.obstacles[name] = problem
            del self.shares[k]
            return
        self.teacher, self._levels[k] = trial.teacher, trial.level
        if 0 < self.shares[k] < 1:
            moved = self.steerer.draw(self.teacher, changes, indices, trial.level).final - self.own.paths.final[rows]
            self._directions[k] = moved.mean(0).ravel() * (1 if rises else -1)

    def _wanted(self) -> Bool[np.ndarray, "pictures concepts"]:
        """A concept goes first to the images that show it, then to the unclear ones, then to those that lean to it."""
        scores, noise = self.own.seen.copy(), self.steerer.paths.noise(self.own.indices)
        for k, direction in self._directions.items():
            is_clear = np.abs(scores[:, k] - self.had[:, k]) < UNCLEAR
            leaning = LEANING * _ranks(noise @ direction)
            scores[:, k] = np.where(is_clear, (1 - LEANING) * self.had[:, k] + leaning, scores[:, k])
        return with_shares(self.had, scores, self.shares, self.vocabulary)

    def _gently_removed(self, changes: Changes) -> Bool[np.ndarray, "pictures concepts"]:
        """Steering away from black hair soon gives blond. So it starts gently, unless a share is to be 0 or 1."""
        has_absolute = (changes.named & self._is_absolute).any(1, keepdims=True)
        return changes.named & (changes.wanted == negations(self.vocabulary)) & ~has_absolute

    def _edit(self, changes: Changes, indices: np.ndarray) -> list[TeacherImages | None]:
        """Where an edit falls short, it is made harder. Where it changes something else, that is named too.

        One concept may hide another, as a hat does hair. Such an edit is kept, if it leaves neither half-drawn.
        """
        stated, count = self._stated, len(indices)
        held = np.array([name not in self.target.rates for name in self.vocabulary.concepts]) & ~stated
        first_levels = [self._levels.get(k, 0) for k in range(len(stated))]
        levels, rows = (changes.named * first_levels).max(1), np.arange(count)
        removed = self._gently_removed(changes)
        away = np.where(removed.any(1), self._first_away, 1.0)
        edits: list[TeacherImages | None] = [None] * count
        fewest = np.full(count, np.inf)
        for attempt in range(ATTEMPTS):
            some = changes.rows(rows)
            paths = self.steerer.draw(self.teacher, some, indices[rows], levels[rows], away[rows])
            seen = self.steerer.read(paths)
            drawn = TeacherImages(some.wanted.astype(np.float32), seen, paths, some.prompts, indices[rows])
            errors = np.nan_to_num(np.abs(seen - some.wanted), nan=0.5)
            is_gentle = removed[rows] & (away[rows, None] < 1)
            short, strayed = stated & (errors > np.where(is_gentle, UNCLEAR, ACCEPTED)), held & (errors > 0.5)
            faults = short.sum(1) + strayed.mean(1)
            is_right, is_clearly_not = errors[:, stated] < 0.5, errors[:, stated] > 1 - UNCLEAR
            is_usable = (is_right | is_clearly_not).all(1) & (is_right & some.named[:, stated]).any(1)
            for place in np.flatnonzero((is_right.all(1) | is_usable) & (faults < fewest[rows])):
                edits[rows[place]], fewest[rows[place]] = drawn.rows(np.array([place])), faults[place]
            levels[rows] = np.minimum(levels[rows] + (short & some.named & ~is_gentle).any(1), len(LEVELS) - 1)
            away[rows] = np.minimum(away[rows] * np.where((short & is_gentle).any(1), 2, 1), 1)
            changes.named[rows] |= short | strayed
            again = short.any(1) & (removed[rows].any(1) | (attempt < ATTEMPTS - 2))
            if not len(rows := rows[again | (strayed.any(1) & (attempt == 0))]):
                break
        return edits


def _spread(amount: float, room: np.ndarray) -> np.ndarray:
    """In proportion to the room, and at most all of it."""
    room = room.clip(0)
    return room * min(amount / max(room.sum(), 1e-9), 1)


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 0 up to 1, along the first axis."""
    return values.argsort(0).argsort(0) / len(values)
