"""Correct concepts, infer the rest, and make the image (Sec. 3.5, Eq. 18)."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from ecdm_jax.concepts import Labels, Settings, Vocabulary
from ecdm_jax.config import Sampling
from ecdm_jax.config.jobs import InterveneOptions
from ecdm_jax.data.pictures.images import read_mask
from ecdm_jax.data.pictures.masks import Mask
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.errors import InputError, check_draws
from ecdm_jax.readers.energy import EnergyReader
from ecdm_jax.readers.results import Picture, disagreements
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.editing.canvas import canvas_batches
from ecdm_jax.tasks.editing.confirming import confirmed
from ecdm_jax.tasks.editing.editor import Editor, EditRequest
from ecdm_jax.tasks.editing.similarity import similarity
from ecdm_jax.tasks.editing.ties import Ties
from ecdm_jax.tasks.editing.windows import square_at, subject_places
from ecdm_jax.tasks.interpret import Interpreter
from ecdm_jax.tasks.prior import ConceptPrior, Instruction
from ecdm_jax.tasks.results import SWEEP, Intervention

log = logging.getLogger(__name__)

Vector = Float[np.ndarray, " concepts"]

CLEARLY_SEEN = 0.8  # the reader's probability at which an edit is not tried any harder


class Attempt(NamedTuple):
    guidance: float
    strength: float = 1.0
    frees_related: bool = False  # the model is then not told the concepts that correlate with the change


def attempts(usual_guidance: float) -> list[Attempt]:
    """From the gentlest. A scale of 1 is no guidance, and each goes a multiple of the way from there to the run's own.

    Those with more guidance leave out the noisiest quarter of the steps, where it would change the pose.
    """
    unit = max(usual_guidance - 1, 2)
    return [Attempt(1 + unit / 4), *(Attempt(1 + multiple * unit, 0.75, True) for multiple in (1, 2, 4))]


@dataclasses.dataclass(frozen=True)
class Edit:
    """What is to become of one image."""

    example: int
    instruction: Instruction
    reading: Vector
    changes: Labels
    target: Vector
    place: float  # of the subject
    abstained: str | None = None
    tied: Bool[np.ndarray, " concepts"] | bool = False  # those that are changed with it, or are free to change


@dataclasses.dataclass(frozen=True)
class Intervener:
    """`interpreter` reads the images before and after. The fitted `reader` finds the subject, and confirms."""

    prior: ConceptPrior
    generator: ConceptGenerator
    interpreter: Interpreter
    reader: EnergyReader | None
    sampling: Sampling

    def intervene(
        self,
        images: Sequence[Picture],
        instructions: Sequence[Instruction],
        settings: Sequence[Settings],
        options: InterveneOptions,
    ) -> list[Intervention]:
        """Each image has its own instruction and settings. With no settings, what `debug` flags is corrected."""
        if options.regenerate and (options.mask is not None or options.strength is not None):
            raise InputError("A mask or a strength applies to an edit, not to a fresh image. Turn `regenerate` off.")
        mask = None if options.mask is None else read_mask(options.mask, images)
        check_draws(len(images), options.seed)
        asked = [_requests(self.prior.vocabulary, each, options.sweep) for each in settings]
        if any(requests is None and y == Instruction() for requests, y in zip(asked, instructions, strict=True)):
            raise InputError("Say what to change: `settings`, `sweep`, or `class_name` to correct what debug flags.")
        list(canvas_batches(self.generator, images, mask))  # a mask that does not fit is refused before any work
        edits = self._edits(images, instructions, asked, options)
        results = (
            self._drawn(images, edits, options) if options.regenerate else self._edit(images, edits, mask, options)
        )
        if not self.reader:
            return results
        sources = [square_at(images[edit.example], edit.place) for edit in edits]
        edited = [square_at(result.image, edit.place) for result, edit in zip(results, edits, strict=True)]
        return confirmed(self.reader, results, sources, edited)

    def _drawn(self, images: Sequence[Picture], edits: list[Edit], options: InterveneOptions) -> list[Intervention]:
        sampler = self.generator.sampler(self.sampling, options.seed)
        vectors, examples = np.stack([edit.target for edit in edits]), np.array([edit.example for edit in edits])
        made = sampler.pictures(self.generator.latents_with(sampler, vectors, examples))
        return self._read_back(images, edits, made, options)

    def _edits(
        self,
        images: Sequence[Picture],
        instructions: Sequence[Instruction],
        asked: Sequence[list[Labels] | None],
        options: InterveneOptions,
    ) -> list[Edit]:
        """One for each image, or five for a sweep."""
        prior, places, edits = self.prior, subject_places(self.reader, images), []
        readings, abstained, _ = self.interpreter.read(list(map(square_at, images, places)), instructions)
        for example, (y, requests, reading) in enumerate(zip(instructions, asked, readings, strict=True)):
            if reason := abstained[example]:
                outcome = "its edit cannot be confirmed" if requests else "nothing in it is corrected"
                log.warning("Image %d of %d is %s, so %s.", example + 1, len(images), reason, outcome)
            requests = requests or [prior.vocabulary.settings() if reason else _corrections(prior, y, reading)]
            for changes in requests:
                if options.regenerate:
                    distribution = prior.infer(y, requests[0])  # one draw for a whole sweep
                    (drawn,), _ = distribution.draw(example_keys(options.seed, jnp.array([example])))
                    target = np.asarray(prior.model.space.fix(jnp.asarray(drawn), changes))
                else:
                    target = keep_the_rest(prior, y, reading, changes)
                edits.append(
                    Edit(example, y, reading, changes, target, float(places[example]), str(reason) if reason else None)
                )
        return edits

    def _edit(
        self, images: Sequence[Picture], edits: list[Edit], mask: Mask | None, options: InterveneOptions
    ) -> list[Intervention]:
        """Each image's edit is tried ever harder, until the reader clearly sees it. Otherwise its best try is kept."""
        model, sampling, ties = self.prior.model, self.sampling, Ties.of(self.prior)
        if not options.sweep:
            edits = [_with_ties(self.prior, edit, ties) for edit in edits]
        tries = [Attempt(sampling.scale, 1.0 if options.strength is None else options.strength)]
        if options.strength is None and options.guidance is None:
            tries = attempts(sampling.scale)
        unknown, results = np.asarray(model.constants.means), dict[int, Intervention]()
        pending, batch = list(range(len(edits))), min(self.generator.batch_size(), len(edits))
        for guidance, strength, frees_related in tries:
            pending += pending[-1:] * (batch - len(pending))  # a smaller batch would be compiled anew
            chosen, requests = [], []
            for edit in map(edits.__getitem__, pending):
                # Only a run with label noise has learned values between 0 and 1, such as the means.
                free = ties.related(edit.reading, edit.changes) & frees_related & (model.method.label_noise > 0)
                free &= ~(ties.space.together @ (edit.target != edit.reading))
                before, after = (np.where(free, unknown, vector) for vector in (edit.reading, edit.target))
                requests.append(EditRequest(images[edit.example], before, after, edit.example, edit.place))
                chosen.append(dataclasses.replace(edit, tied=edit.tied | free))
            edited = Editor(self.generator, sampling.steps, strength, mask, options.seed)(requests, guidance)
            for i, result in zip(pending, self._read_back(images, chosen, edited, options), strict=True):
                results[i] = max(results.get(i, result), result, key=_merit)
            # A value between 0 and 1 keeps the first scale, so that a larger value always means a larger change.
            decided = (i for i in sorted(set(pending)) if set(results[i].changes.values()) <= {0, 1})
            if options.sweep or not (pending := [i for i in decided if _merit(results[i]) < (True, CLEARLY_SEEN)]):
                break
        return [results[i] for i in range(len(edits))]

    def _read_back(
        self, images: Sequence[Picture], edits: list[Edit], made: list[Image.Image], options: InterveneOptions
    ) -> list[Intervention]:
        vocabulary = self.prior.vocabulary
        squares = [square_at(image, edit.place) for image, edit in zip(made, edits, strict=True)]
        readings = self.interpreter.read(squares, [edit.instruction for edit in edits]).probabilities
        return [
            Intervention(
                image=image,
                source=images[edit.example],
                class_name=edit.instruction.class_name,
                concepts=vocabulary.named(edit.target),
                changes=(changes := _named(vocabulary, edit.changes)),
                before=vocabulary.named(edit.reading),
                after=vocabulary.named(reading),
                caveats={name: text for name, text in self.interpreter.caveats.items() if name in changes},
                tied=_named(vocabulary, Labels(reading.round(), edit.tied & (reading.round() != edit.reading.round()))),
                similarity=None if options.regenerate else similarity(images[edit.example], image),
                abstained=None if options.regenerate else edit.abstained,
                sweep=options.sweep and vocabulary.concepts[vocabulary.concept_index(options.sweep)],
                variant=self.interpreter.variant,
            )
            for edit, image, reading in zip(edits, made, readings, strict=True)
        ]


def _requests(vocabulary: Vocabulary, settings: Settings, sweep: str | None) -> list[Labels] | None:
    """The changes that the user asked of an image."""
    fixed = vocabulary.settings(settings)
    if sweep is None:
        return [fixed] if fixed.known.any() else None
    if fixed.known[vocabulary.concept_index(sweep)]:
        raise InputError(f"Two settings contradict each other: {sweep!r} is swept, but `settings` also decides it.")
    return [vocabulary.settings(_named(vocabulary, fixed) | {sweep: value}) for value in SWEEP]


def _named(vocabulary: Vocabulary, labels: Labels) -> dict[str, float]:
    return {vocabulary.concepts[k]: float(labels.values[k]) for k in np.flatnonzero(labels.known)}


def _corrections(prior: ConceptPrior, instruction: Instruction, reading: Vector) -> Labels:
    """Step 1 of Sec. 3.5: flip each concept that the class makes unlikely."""
    vocabulary = prior.vocabulary
    flagged = disagreements(vocabulary.named(reading), prior.rates(instruction))
    changes = vocabulary.settings()
    for pair in flagged:
        index = vocabulary.concept_index(pair.concept)
        trial = Labels(changes.values.copy(), changes.known.copy())
        trial.values[index], trial.known[index] = pair.observed <= 0.5, True
        if not vocabulary.conflict(trial):  # a reader that ignores groups can flag a whole one
            changes = trial
    return vocabulary.deduce(changes)


def keep_the_rest(prior: ConceptPrior, instruction: Instruction, reading: Vector, changes: Labels) -> Vector:
    """Other concepts stay as they were read. If a group's concept is turned off, Eq. 18 picks its replacement."""
    space = ConceptSpace.of(prior.vocabulary)
    present = np.asarray(space.harden(jnp.asarray(reading)))
    touched = space.together @ changes.known
    vacated = (space.together @ (changes.known & (present > 0))) & (space.together @ ~changes.known)
    if vacated.any():
        given = Labels(np.where(vacated, 0, space.fix(jnp.asarray(present), changes)), changes.known | ~vacated)
        replacements = space.harden(jnp.where(changes.known, -1, prior.infer(instruction, given).marginals))
        present = np.where(vacated, replacements, present)
    return np.where(touched, space.fix(jnp.asarray(present), changes), reading)


def _with_ties(prior: ConceptPrior, edit: Edit, ties: Ties) -> Edit:
    tied = ties.following(edit.reading, edit.changes)
    together = Labels(edit.changes.values + tied.values, edit.changes.known | tied.known)
    if not tied.known.any() or prior.vocabulary.conflict(together):
        return edit
    target = keep_the_rest(prior, edit.instruction, edit.reading, prior.vocabulary.deduce(together))
    return dataclasses.replace(edit, target=target, tied=tied.known)


def _merit(result: Intervention) -> tuple[bool, float]:
    """Whether it is recognisable, and the reader's probability of the change that it sees least."""
    return result.recognisable, min((1 - abs(result.after[name] - x) for name, x in result.changes.items()), default=1)
