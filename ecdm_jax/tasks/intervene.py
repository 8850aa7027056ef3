"""Correct concepts, infer the rest, and make the image (Sec. 3.5, Eq. 18)."""

import dataclasses
import logging
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from PIL import Image

from ecdm_jax.concepts import Labels, Settings
from ecdm_jax.data.masks import Mask
from ecdm_jax.diffusion.sampler import check_draws
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Picture, disagreements
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction, infer
from ecdm_jax.tasks.common.loaded_run import LoadedRun
from ecdm_jax.tasks.concepts import concepts
from ecdm_jax.tasks.editing.canvas import canvas_batches
from ecdm_jax.tasks.editing.editor import Editor
from ecdm_jax.tasks.results import SWEEP, Intervention

log = logging.getLogger(__name__)

Vector = Float[np.ndarray, " concepts"]


def guidance_scales(usual: float) -> tuple[float, ...]:
    """An edit that fails is tried again with the next. They follow the run's own guidance, which suits its backbone.

    A scale of 1 is no guidance. These go a quarter of the way from there to the run's, all of it, and twice as far.
    """
    return tuple(1 + share * max(usual - 1, 2) for share in (0.25, 1, 2))


@dataclasses.dataclass(frozen=True)
class Options:
    """With neither `strength` nor `guidance`, each image gets the lowest guidance at which its edit succeeds."""

    regenerate: bool
    mask: Mask | None
    strength: float | None
    guidance: float | None
    sweep: str | None
    seed: int

    def __post_init__(self) -> None:
        if self.strength is not None and not 0 <= self.strength <= 1:
            raise InputError(f"The strength {self.strength:g} is outside [0, 1].")
        if self.regenerate and (self.mask is not None or self.strength is not None):
            raise InputError("A mask or a strength applies to an edit, not to a fresh image. Pass --no-regenerate.")


@dataclasses.dataclass(frozen=True)
class Plan:
    example: int
    instruction: Instruction
    reading: Vector
    changes: Labels
    target: Vector


def intervene(
    inspection: Inspection,
    images: Sequence[Picture],
    instructions: Sequence[Instruction],
    settings: Sequence[Settings],
    options: Options,
) -> list[Intervention]:
    """One result for each image, or five for a sweep. With no settings, what `debug` flags is corrected."""
    trained = inspection.trained
    check_draws(len(images), options.seed)
    asked = [_requests(trained, each, options.sweep) for each in settings]
    if any(requests is None and y == Instruction() for requests, y in zip(asked, instructions, strict=True)):
        raise InputError("Say what to change: --set NAME=VALUE, --sweep NAME, or --class to correct what debug flags.")
    list(canvas_batches(trained, images, options.mask))  # a mask that does not fit is refused before any work
    plans = []
    readings, abstained = inspection.read(images, instructions)
    for example, (y, requests, reading) in enumerate(zip(instructions, asked, readings, strict=True)):
        if reason := abstained[example]:
            outcome = "the edit may fail" if requests else "nothing in it is corrected"
            log.warning("Image %d of %d is %s, so %s.", example + 1, len(images), reason, outcome)
        for changes in requests or [trained.vocabulary.settings() if reason else _corrections(trained, y, reading)]:
            if options.regenerate:
                distribution = infer(trained, y, requests[0] if requests else changes)  # one draw for a whole sweep
                (drawn,), _ = distribution.draw(example_keys(options.seed, jnp.array([example])))
                target = np.asarray(trained.model.space.fix(jnp.asarray(drawn), changes))
            else:
                target = _keep_the_rest(trained, y, reading, changes)
            plans.append(Plan(example, y, reading, changes, target))
    if options.regenerate:
        sampler = trained.sampler(inspection.sampling, options.seed)
        vectors, examples = np.stack([p.target for p in plans]), np.array([p.example for p in plans])
        return _read_back(inspection, images, plans, sampler.pictures(trained.latents_with(sampler, vectors, examples)))
    return _edit(inspection, images, plans, options)


def _requests(trained: LoadedRun, settings: Settings, sweep: str | None) -> list[Labels] | None:
    """The changes that the user asked of an image."""
    vocabulary = trained.vocabulary
    fixed = vocabulary.settings(settings)
    if sweep is None:
        return [fixed] if fixed.known.any() else None
    if fixed.known[vocabulary.concept_index(sweep)]:
        raise InputError(f"Two settings contradict each other: {sweep!r} is swept, but --set also decides it.")
    return [vocabulary.settings(_named(trained, fixed) | {sweep: value}) for value in SWEEP]


def _named(trained: LoadedRun, labels: Labels) -> dict[str, float]:
    return {trained.vocabulary.concepts[k]: float(labels.values[k]) for k in np.flatnonzero(labels.known)}


def _corrections(trained: LoadedRun, instruction: Instruction, reading: Vector) -> Labels:
    """Step 1 of Sec. 3.5: flip each concept that the class makes unlikely."""
    vocabulary = trained.vocabulary
    flagged = disagreements(vocabulary.named(reading), concepts(trained, instruction, ()).concepts)
    changes = vocabulary.settings()
    for pair in flagged:
        index = vocabulary.concept_index(pair.concept)
        trial = Labels(changes.values.copy(), changes.known.copy())
        trial.values[index], trial.known[index] = pair.observed <= 0.5, True
        if not vocabulary.conflict(trial):  # a reader that ignores groups can flag a whole one
            changes = trial
    return vocabulary.deduce(changes)


def _keep_the_rest(trained: LoadedRun, instruction: Instruction, reading: Vector, changes: Labels) -> Vector:
    """Other concepts stay as they were read. If a group's concept is turned off, Eq. 18 picks its replacement."""
    space = ConceptSpace.of(trained.vocabulary)
    present = np.asarray(space.harden(jnp.asarray(reading)))
    touched = space.together @ changes.known
    vacated = (space.together @ (changes.known & (present > 0))) & (space.together @ ~changes.known)
    if vacated.any():
        given = Labels(np.where(vacated, 0, space.fix(jnp.asarray(present), changes)), changes.known | ~vacated)
        replacements = space.harden(jnp.where(changes.known, -1, infer(trained, instruction, given).marginals))
        present = np.where(vacated, replacements, present)
    return np.where(touched, space.fix(jnp.asarray(present), changes), reading)


def _edit(inspection: Inspection, images: Sequence[Picture], plans: list[Plan], options: Options) -> list[Intervention]:
    sampling, strength = inspection.sampling, 1.0 if options.strength is None else options.strength
    editor = Editor(inspection.trained, sampling.steps, strength, options.mask, options.seed)
    searching = options.strength is None and options.guidance is None
    scales = guidance_scales(sampling.guidance) if searching else (sampling.guidance,)
    results: dict[int, Intervention] = {}
    pending, batch = list(range(len(plans))), min(inspection.trained.batch_size(), len(plans))
    for guidance in scales:
        pending += pending[-1:] * (batch - len(pending))  # a smaller batch would be compiled anew
        chosen = [plans[i] for i in pending]
        before, after = np.stack([p.reading for p in chosen]), np.stack([p.target for p in chosen])
        examples = np.array([p.example for p in chosen])
        edited = editor([images[i] for i in examples], before, after, examples, guidance)
        results |= zip(pending, _read_back(inspection, images, chosen, edited), strict=True)
        # A value between 0 and 1 keeps the first scale, so that a larger value always means a larger change.
        pending = [
            i for i in sorted(set(pending)) if not results[i].succeeded and set(results[i].changes.values()) <= {0, 1}
        ]
        if options.sweep or not pending:
            break
    return [results[i] for i in range(len(plans))]


def _read_back(
    inspection: Inspection, images: Sequence[Picture], plans: list[Plan], made: list[Image.Image]
) -> list[Intervention]:
    trained, named = inspection.trained, inspection.trained.vocabulary.named
    readings = inspection.read(made, [plan.instruction for plan in plans]).probabilities
    return [
        Intervention(
            image=image,
            source=images[plan.example],
            class_name=plan.instruction.class_name(trained),
            concepts=named(plan.target),
            changes=(changes := _named(trained, plan.changes)),
            before=named(plan.reading),
            after=named(reading),
            caveats={name: text for name, text in trained.run.data["caveats"].items() if name in changes},
            variant=trained.config.variant,
        )
        for plan, image, reading in zip(plans, made, readings, strict=True)
    ]
