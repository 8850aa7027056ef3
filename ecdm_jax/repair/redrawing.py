"""A run's finding is taught by drawing the whole class again under D_c(c), with c from p(c | y)."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from ecdm_jax.concepts import Labels
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.repair.correcting import Measurement, taught_shares, weight_changes
from ecdm_jax.repair.examples import TeacherImages
from ecdm_jax.repair.targets import Goal, Target
from ecdm_jax.tasks.prior import ConceptPrior
from ecdm_jax.tasks.steering import Steerer

UNREPAIRED = 0.25  # the prompt's own images that a correction uses, for each of the teacher's
MEASURED = 2  # images in a measurement, for each of the teacher's
POOL = 16  # concept vectors that are drawn for each that is used
DRAWN_AS_ASKED = 0.6  # the share of ECDM's own images that must be right, for it to teach a concept
FEWEST_ASKED = 4


class Redrawn:
    def __init__(
        self, steerer: Steerer, prior: ConceptPrior, target: Target, prompts: Sequence[str], count: int
    ) -> None:
        self.steerer, self.prior, self.target, self.count = steerer, prior, target, count
        self.asking: list[str] = []
        self.thresholds: dict[str, float] = {}
        indices = steerer.paths.new_indices(count)
        typical = self._typical(indices)
        scores = typical + 1e-2 * typical.mean(0)  # an image that loses a look gets the class's commonest rival
        asked = self._with_shares(scores, taught_shares(prior.vocabulary, target))
        self.drawn = self._as_asked(asked, np.resize(prompts, count), indices)
        self.obstacles = {goal.concept: why for goal in target.goals if (why := self._why_unteachable(goal))}
        self.can_teach = len(self.obstacles) < len(target.goals)
        self._widened: TeacherImages | None = None

    def images(self) -> TeacherImages:
        """Without those that show a fault unasked."""
        drawn, index = self.drawn, self.prior.vocabulary.concept_index
        sound = np.ones(len(drawn.indices), bool)
        for goal in self.target.goals:
            sound &= goal.side * (drawn.seen - drawn.asked)[:, index(goal.concept)] > -0.5
        return drawn.rows(np.flatnonzero(sound | ~sound.any()))

    def indices_to_measure(self) -> np.ndarray:
        return self.steerer.paths.new_indices(MEASURED * self.count)

    def is_worth_correcting(self, measurement: Measurement) -> bool:
        return bool(measurement.clear_misses.any())

    def corrected(self, measurement: Measurement | None, turn: int) -> tuple[TeacherImages, np.ndarray]:
        """The change in each image's weight. On average this teaches what the new weights would.

        But it leaves out the noise of learning the old weights again, so a small correction is as exact as a large one.
        """
        images = self._widened = self._widened or self._with_more_looks(self.images())
        if not measurement:
            return images, np.zeros(len(images.indices))
        stated = measurement.aims.stated
        return images, weight_changes(images.seen[:, stated], measurement.shift(turn)[stated])

    def _with_more_looks(self, drawn: TeacherImages) -> TeacherImages:
        """With the further images that a correction needs in order to move any one rate alone.

        Some of the prompt's own show the fault. Each trait is also shuffled among the images, which parts the concepts
        that go together in the class.
        """
        count = math.ceil(UNREPAIRED * len(drawn.asked))
        prompts, indices = np.resize(self.target.prompt, count), self.steerer.paths.new_indices(count)
        paths = self.steerer.paths.of_prompts(prompts, indices)
        seen = self.steerer.reading(paths).probabilities
        unrepaired = TeacherImages(seen, seen, paths, prompts, indices)
        rng, traits = np.random.default_rng(indices[0]), np.asarray(self.prior.model.space.trait_of)
        orders = np.stack([rng.permutation(len(drawn.asked)) for _ in range(traits.max() + 1)], axis=1)
        shuffled = np.take_along_axis(drawn.asked, orders[:, traits], axis=0)
        return TeacherImages.joined(drawn, unrepaired, self._as_asked(shuffled, drawn.prompts, drawn.indices))

    def _as_asked(self, asked: np.ndarray, prompts: np.ndarray, indices: np.ndarray) -> TeacherImages:
        paths = self.steerer.paths.draw(lambda rows: (self.prior.model.conditioning(asked[rows]),), indices)
        return TeacherImages(asked, self.steerer.reading(paths).probabilities, paths, prompts, indices)

    def _why_unteachable(self, goal: Goal) -> str | None:
        """None if ECDM's own images have the concept, or lack it, as they were asked to."""
        k, drawn = self.prior.vocabulary.concept_index(goal.concept), self.drawn
        for present in {1: [True], -1: [False], 0: [True, False]}[goal.side]:
            right = (drawn.seen[:, k] > 0.5)[(drawn.asked[:, k] > 0.5) == present] == present
            if len(right) >= FEWEST_ASKED and right.mean() < DRAWN_AS_ASKED:
                return (
                    f"Asked to draw {self.target.name} {'with' if present else 'without'} {goal.concept!r}, ECDM "
                    f"itself does so in only {right.sum()} of {len(right)} images. Train the run further."
                )
        return None

    def _typical(self, indices: np.ndarray) -> np.ndarray:
        """Vectors from p(c | y), evenly spaced in a sorted larger sample, so that a few of them have its rates."""
        prior, count = self.prior, len(indices)
        distribution = prior.infer(self.target.instruction, prior.vocabulary.settings())
        pool = distribution.draw(example_keys(self.steerer.paths.sampler.seed, jnp.arange(count * POOL)))[0]
        most_varied_last = np.argsort(pool.var(0))
        spaced = pool[np.lexsort(pool.T[most_varied_last])][POOL // 2 :: POOL]
        return np.random.default_rng(indices[0]).permutation(spaced)

    def _with_shares(self, scores: np.ndarray, shares: dict[str, float]) -> np.ndarray:
        """Valid vectors in which each concept has its share. Those that are nearest to having it get it."""
        prior, count = self.prior, len(scores)
        space, labels = prior.model.space, Labels(np.zeros(scores.shape, np.float32), np.zeros(scores.shape, bool))
        for name, share in shares.items():
            k = prior.vocabulary.concept_index(name)
            rivals = next((group for group in prior.vocabulary.group_indices if k in group), [k])
            taken = labels.values[:, rivals].any(1)
            nearest_first = np.argsort(np.where(taken, 1, -scores[:, k]), kind="stable")
            labels.values[nearest_first[: min(round(share * count), (~taken).sum())], k] = 1
            labels.known[:, k] = True
        return np.asarray(space.harden(space.fix(jnp.asarray(scores) + 1e-4 * prior.model.constants.means, labels)))
