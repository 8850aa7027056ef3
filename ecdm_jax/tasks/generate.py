"""p(x, c | y): infer concepts, then draw the image that has them (Sec. 3.3)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ecdm_jax.concepts import Labels
from ecdm_jax.config import Sampling
from ecdm_jax.config.jobs import GenerateOptions
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampling import draw_noise, example_keys
from ecdm_jax.energy.concept import concept_energy
from ecdm_jax.energy.inference import Query, minimise
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.errors import InputError, check_draws
from ecdm_jax.runtime.progress import progress
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.inspected import InspectedModel
from ecdm_jax.tasks.interpret import Interpreter
from ecdm_jax.tasks.prior import ConceptPrior, Instruction
from ecdm_jax.tasks.results import Generated

JOINT_STEPS, JOINT_RATE, JOINT_TIMESTEPS = 16, 0.4, 4


def generate(
    prior: ConceptPrior, generator: ConceptGenerator, sampling: Sampling, options: GenerateOptions, variant: str
) -> list[Generated]:
    """Each image has its own draw from p(c | y). Further `rounds` alternate between c and x, from the same noise."""
    instruction, seed = prior.instruction(options.class_name, options.prompt), options.seed
    check_draws(options.count, seed)
    fixed, indices = prior.vocabulary.settings(options.settings), np.arange(options.count)
    size = None
    if options.height is not None or options.width is not None:
        size = generator.backbone.image_size(options.height, options.width)
    sampler = generator.sampler(sampling, seed, size)
    vectors, labels = prior.infer(instruction, fixed).draw(example_keys(seed, jnp.asarray(indices)))
    instructions = [instruction if label < 0 else prior.of_label(int(label)) for label in labels]
    latents = generator.latents_with(sampler, vectors, indices)
    for _ in range(options.rounds - 1):
        vectors = _reconsider(prior, generator, instructions, fixed, latents, vectors, seed)
        latents = generator.latents_with(sampler, vectors, indices)
    return [
        Generated(
            image=image,
            class_name=instructions[index].class_name,
            concepts=prior.vocabulary.named(vectors[index]),
            seed=seed,
            index=index,
            variant=variant,
        )
        for index, image in enumerate(sampler.pictures(latents))
    ]


def generate_from_prompt(
    model: InspectedModel, interpreter: Interpreter | None, instruction: Instruction, options: GenerateOptions
) -> list[Generated]:
    """The inspected model draws from the plain prompt, with no concepts given. Its results hold the reader's."""
    if options.settings or options.rounds != 1:
        raise InputError("A `model` or a LoRA draws from the plain prompt: leave out `settings` and `rounds`.")
    check_draws(count := options.count, options.seed)
    sampler = model.sampler(options.seed, model.backbone.image_size(options.height, options.width))
    pictures = sampler.draw([instruction.text(model.prompt_template)] * count, range(count))
    seen = interpreter.interpret(pictures, [instruction] * count) if interpreter else None
    return [
        Generated(
            image=pictures[index],
            class_name=instruction.class_name,
            concepts=seen[index].concepts if seen else {},
            seed=options.seed,
            index=index,
            variant=interpreter.variant if interpreter else "default",
        )
        for index in range(count)
    ]


def _reconsider(
    prior: ConceptPrior,
    generator: ConceptGenerator,
    instructions: list[Instruction],
    fixed: Labels,
    latents: np.ndarray,
    vectors: np.ndarray,
    seed: int,
) -> np.ndarray:
    model, found = prior.model, []
    diffusion = Diffusion.of(generator.backbone, generator.plan(JOINT_TIMESTEPS).gradient_checkpointing)
    queries = {instruction: prior.query(instruction, fixed) for instruction in set(instructions)}
    with progress("Inferring concepts again", len(latents)) as advance:
        for index, instruction in enumerate(instructions):
            keys = example_keys(seed, jnp.array([index]))
            latent, start = jax.device_put((latents[index], vectors[index]))
            found.append(minimise_joint(model, diffusion, queries[instruction], latent, start, keys))
            advance(1)
    relaxed = jnp.stack(found)
    if not prior.by_descent:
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
