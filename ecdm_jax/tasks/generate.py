"""p(x, c | y): infer concepts, then draw the image that has them (Sec. 3.3)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ecdm_jax.concepts import Labels, Settings
from ecdm_jax.config import Sampling
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampler import check_draws
from ecdm_jax.diffusion.sampling import draw_noise, example_keys
from ecdm_jax.energy.concept import concept_energy
from ecdm_jax.energy.inference import Query, minimise
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.progress import progress
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction, infer, query
from ecdm_jax.tasks.common.loaded_run import LoadedRun
from ecdm_jax.tasks.results import Generated

JOINT_STEPS, JOINT_RATE, JOINT_TIMESTEPS = 16, 0.4, 4


def generate(
    trained: LoadedRun,
    instruction: Instruction,
    settings: Settings,
    count: int,
    seed: int,
    sampling: Sampling,
    size: tuple[int | None, int | None],
    rounds: int,
) -> list[Generated]:
    """Each image has its own draw from p(c | y). Further `rounds` alternate between c and x, from the same noise."""
    check_draws(count, seed)
    if rounds < 1:
        raise InputError(f"The number of rounds is {rounds}, but must be at least 1.")
    fixed, indices = trained.vocabulary.settings(settings), np.arange(count)
    shape = None if size == (None, None) else trained.backbone.image_size(*size)
    sampler = trained.sampler(sampling, seed, shape)
    vectors, labels = infer(trained, instruction, fixed).draw(example_keys(seed, jnp.asarray(indices)))
    instructions = [instruction if label < 0 else Instruction(int(label)) for label in labels]
    latents = trained.latents_with(sampler, vectors, indices)
    for _ in range(rounds - 1):
        vectors = _reconsider(trained, instructions, fixed, latents, vectors, seed)
        latents = trained.latents_with(sampler, vectors, indices)
    return [
        Generated(
            image=image,
            class_name=instructions[index].class_name(trained),
            concepts=trained.vocabulary.named(vectors[index]),
            seed=seed,
            index=index,
            variant=trained.config.variant,
        )
        for index, image in enumerate(sampler.pictures(latents))
    ]


def generate_from_prompt(
    inspection: Inspection, instruction: Instruction, count: int, seed: int, size: tuple[int | None, int | None]
) -> list[Generated]:
    """The inspected model draws from the plain prompt, with no concepts given. Its results hold the reader's."""
    check_draws(count, seed)
    trained, sampler = inspection.trained, inspection.sampler(seed, inspection.model.image_size(*size))
    pictures = sampler.draw([inspection.prompt(instruction)] * count, range(count))
    shared: dict[str, Any] = {
        "class_name": instruction.class_name(trained),
        "seed": seed,
        "variant": trained.config.variant,
    }
    return [
        Generated(image=pictures[index], concepts=trained.vocabulary.named(seen), index=index, **shared)
        for index, seen in enumerate(trained.reader.read(pictures).probabilities)
    ]


def _reconsider(
    trained: LoadedRun,
    instructions: list[Instruction],
    fixed: Labels,
    latents: np.ndarray,
    vectors: np.ndarray,
    seed: int,
) -> np.ndarray:
    model, found = trained.model, []
    diffusion = Diffusion.of(trained.backbone, trained.plan(JOINT_TIMESTEPS).gradient_checkpointing)
    queries = {instruction: query(trained, instruction, fixed) for instruction in set(instructions)}
    with progress("Inferring concepts again", len(latents)) as advance:
        for index, instruction in enumerate(instructions):
            keys = example_keys(seed, jnp.array([index]))
            arrays = jax.device_put((latents[index], vectors[index]))
            found.append(minimise_joint(model, diffusion, queries[instruction], *arrays, keys))
            advance(1)
    relaxed = jnp.stack(found)
    if trained.config.inference.concepts == "sample":
        relaxed = model.space.harden(relaxed)
    return np.asarray(model.space.fix(relaxed, fixed))


@jax.jit
def minimise_joint(
    model: ConceptModel,
    diffusion: Diffusion,
    asked: Query,
    latent: Float[Array, "height width channels"],
    start: Float[Array, " concepts"],
    keys: Array,
) -> Float[Array, " concepts"]:
    """The c that minimises E_joint = E_concept + lambda_m E_map (Eq. 10) for one image. E_concept is a sum here."""
    copies = jnp.broadcast_to(latent, (JOINT_TIMESTEPS, *latent.shape))

    def joint(concepts: Array, step: Array) -> Array:
        places = jnp.arange(JOINT_TIMESTEPS) * JOINT_STEPS + step
        timesteps = (places * 2 + 1) * diffusion.schedule.length // (2 * JOINT_STEPS * JOINT_TIMESTEPS)
        noise = jax.vmap(lambda place: draw_noise(keys, latent.shape, 1000 + place)[0])(places)
        vectors = model.space.fix(concepts, asked.settings).repeat(JOINT_TIMESTEPS, axis=0)
        concept = concept_energy(model, diffusion, copies, vectors, timesteps, noise).mean() * latent.size
        return concept + model.method.mapping_weight * asked.energy(model, concepts).sum()

    return minimise(model.space, joint, start[None], JOINT_STEPS, JOINT_RATE)[0]
