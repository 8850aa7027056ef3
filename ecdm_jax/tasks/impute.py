"""p(hidden part, c | visible part, y): infer the concepts, then fill the mask with them (Sec. 3.6, Eq. 19)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from PIL import Image

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.concepts import Labels, Settings
from ecdm_jax.config import Sampling
from ecdm_jax.data.pictures.images import fit, read_image, resample, to_image, to_values
from ecdm_jax.data.pictures.masks import Mask, fill, paste
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.editing import inpaint, steered_noise
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.errors import check_draws
from ecdm_jax.readers.energy import EnergyReader
from ecdm_jax.readers.masked import MaskedReader
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.jit import per_image
from ecdm_jax.runtime.progress import progress
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.editing.canvas import canvas_batches, canvas_size, latent_region
from ecdm_jax.tasks.editing.windows import by_squares, subject_places
from ecdm_jax.tasks.prior import ConceptPrior, Instruction
from ecdm_jax.tasks.results import Imputation

GRADIENTS = 2  # rows of the UNet for each image: both branches of guidance
RECONSTRUCTION_WEIGHT = 1.0  # how strongly the visible part steers the hidden one; see `steered_noise`


@per_image("latents", "known", "region", "conditioning")
def filling_noise(
    diffusion: Diffusion,
    conditioning: Conditioning,
    away_from: Conditioning,
    guidance: Any,
    latents: Array,
    timestep: Array,
    known: Array,
    region: Array,
) -> Array:
    denoise = diffusion.guided(conditioning, away_from, guidance)
    return steered_noise(denoise, diffusion.schedule, known, region, RECONSTRUCTION_WEIGHT, latents, timestep)


def _contrast(model: ConceptModel, settings: Labels) -> Conditioning:
    """Guidance points away from unknown concepts, not from the empty prompt, which would shift the colours.

    What the user has set is contrasted with its opposite, so that it wins over what the visible part suggests.
    """
    contrast = model.space.fix(model.constants.means, Labels(jnp.zeros_like(settings.values), settings.values > 0.5))
    return model.conditioning(jnp.where(model.space.free & settings.known, 1 - settings.values, contrast)[None])


@dataclasses.dataclass(frozen=True)
class Imputer:
    """`reader` finds the subject in an image that is not square and, with `reads_visible`, reads the visible part."""

    prior: ConceptPrior
    generator: ConceptGenerator
    reader: EnergyReader | None
    reads_visible: bool
    sampling: Sampling
    variant: str

    def impute(
        self, images: Sequence[Picture], mask: Mask, instructions: Sequence[Instruction], settings: Settings, seed: int
    ) -> list[Imputation]:
        """The pixels under the mask are discarded first, at the input's own size, so nothing of them can leak."""
        check_draws(len(images), seed)
        vocabulary, model = self.prior.vocabulary, self.prior.model
        fixed, batches = vocabulary.settings(settings), list(canvas_batches(self.generator, images, mask, GRADIENTS))
        away_from, read_visible = _contrast(model, fixed), self._masked_reader(mask)
        results: list[Imputation] = []
        with progress("Filling", len(images)) as advance:
            for _, indices, count in batches:  # one mask means one size, so the batches are in input order
                visible = [fill(to_values(np.asarray(read_image(images[i]))), mask) for i in indices]
                cropped = to_values(np.stack([fit(to_image(values), self.generator.size) for values in visible]))
                asked, keys = [instructions[i] for i in indices], example_keys(seed, jnp.asarray(indices))
                evidence = read_visible(cropped, [y.label for y in asked]) if read_visible else [None] * len(indices)
                beliefs = [self.prior.infer(y, fixed, each) for y, each in zip(asked, evidence, strict=True)]
                vectors = np.concatenate([belief.draw(keys[i : i + 1])[0] for i, belief in enumerate(beliefs)])
                made = self.fill_in(visible, mask, model.conditioning(vectors), away_from, seed, indices)
                results += [
                    Imputation(
                        image=made[i],
                        source=images[indices[i]],
                        class_name=asked[i].class_name,
                        concepts=vocabulary.named(vectors[i]),
                        marginals=vocabulary.named(beliefs[i].marginals),
                        mask=mask,
                        variant=self.variant,
                    )
                    for i in range(count)
                ]
                advance(count)
        return results

    def fill_in(
        self,
        visible: list[np.ndarray],
        mask: Mask,
        conditioning: Conditioning,
        away_from: Conditioning,
        seed: int,
        examples: np.ndarray,
    ) -> list[Image.Image]:
        """One batch. Each image has its own `conditioning`, and guidance points away from `away_from`."""
        backbone, size = self.generator.backbone, canvas_size(self.generator, *mask.shape)
        known = backbone.encode(np.stack([resample(values, size) for values in visible]))
        diffusion = Diffusion.of(backbone, self.generator.plan(GRADIENTS).gradient_checkpointing)
        timesteps, region = diffusion.schedule.timesteps(self.sampling.steps), latent_region(mask, known.shape[1:])
        told = jax.device_get((conditioning, away_from))
        predict = functools.partial(filling_noise, diffusion, *told, self.sampling.scale)
        steered = by_squares(predict, subject_places(self.reader, list(map(to_image, visible))), known, region)
        keys = example_keys(seed, jnp.asarray(examples))
        filled = np.asarray(
            inpaint(steered, diffusion.schedule, jnp.asarray(known), timesteps, keys, jnp.asarray(region))
        )
        patches = (resample(patch, mask.shape) for patch in backbone.decode(filled))
        return [to_image(paste(old, new, mask)) for old, new in zip(visible, patches, strict=True)]

    def _masked_reader(self, mask: Mask) -> MaskedReader | None:
        return MaskedReader(self.reader, mask) if self.reads_visible and self.reader else None
