"""p(hidden part, c | visible part, y): infer the concepts, then fill the mask with them (Sec. 3.6, Eq. 19)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ecdm_jax.concepts import Labels, Settings
from ecdm_jax.config import Sampling
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.editing import inpaint
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.images import fit, read_image, resample, to_image, to_values
from ecdm_jax.progress import progress
from ecdm_jax.tasks.canvas import Mask, canvas_batches, fill, latent_region, paste
from ecdm_jax.tasks.concepts import Instruction, infer
from ecdm_jax.tasks.drawing import check_draws
from ecdm_jax.tasks.interpret import Picture
from ecdm_jax.tasks.results import Imputation
from ecdm_jax.tasks.trained import Trained
from ecdm_jax.tasks.visible import VisibleReader

PULL = 1.0  # how hard the visible part pulls on the hidden one; see `inpaint`


@jax.jit
def inpaint_concepts(
    model: ConceptModel,
    diffusion: Diffusion,
    known: Array,
    concepts: Array,
    settings: Labels,
    path: Array,
    keys: Array,
    region: Array,
    guidance: Any,
) -> Array:
    """Guidance points away from unknown concepts, not from the empty prompt, which would shift the colours.

    What the user has set is contrasted with its opposite, so that it wins over what the visible part suggests.
    """
    contrast = model.space.fix(model.constants.means, Labels(jnp.zeros_like(settings.values), settings.values > 0.5))
    contrast = jnp.where(model.space.free & settings.known, 1 - settings.values, contrast)
    denoise = diffusion.guided(model.context(concepts), model.context(contrast[None]), guidance)
    return inpaint(denoise, diffusion.schedule, known, path, keys, region, PULL)


def impute(
    trained: Trained,
    images: Sequence[Picture],
    mask: Mask,
    instruction: Instruction,
    settings: Settings,
    seed: int,
    sampling: Sampling,
) -> list[Imputation]:
    """The pixels under the mask are discarded first, at the input's own size, so nothing of them can leak."""
    check_draws(len(images), seed)
    vocabulary, backbone, fixed = trained.vocabulary, trained.backbone, trained.vocabulary.settings(settings)
    batches, path = list(canvas_batches(trained, images, mask)), trained.diffusion.schedule.path(sampling.steps)
    read_visible = VisibleReader(trained, mask, instruction.label) if trained.config.inference.read_visible else None
    results: list[Imputation] = []
    with progress("Filling", len(images)) as advance:
        for size, indices, count in batches:  # one mask means one size, so the batches are in input order
            visible = [fill(to_values(np.asarray(read_image(images[i]))), mask) for i in indices]
            cropped = to_values(np.stack([fit(to_image(values), trained.size) for values in visible]))
            evidence = read_visible(cropped) if read_visible else [None] * len(indices)
            keys = example_keys(seed, jnp.asarray(indices))
            beliefs = [infer(trained, instruction, fixed, each) for each in evidence]
            vectors = np.stack([belief.vectors[belief.pick(keys[i : i + 1])[0]] for i, belief in enumerate(beliefs)])
            known = backbone.encode(np.stack([resample(values, size) for values in visible]))
            region = latent_region(mask, known.shape[1:])
            latents = inpaint_concepts(
                trained.model, trained.diffusion, known, vectors, fixed, path, keys, region, sampling.guidance
            )
            for i, patch in enumerate(backbone.decode(np.asarray(latents))[:count]):
                result = Imputation(
                    image=to_image(paste(visible[i], resample(patch, mask.shape), mask)),
                    source=images[indices[i]],
                    class_name=instruction.class_name(trained),
                    concepts=vocabulary.named(vectors[i]),
                    marginals=vocabulary.named(beliefs[i].marginals),
                    variant=trained.config.variant,
                )
                results.append(result)
            advance(count)
    return results
