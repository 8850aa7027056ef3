"""What `repair` is compared with: a plain LoRA on right images, and UCE's debiasing loop."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from ecdm_jax import Reader
from ecdm_jax.config import Model
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.config.training import Budget
from ecdm_jax.data.datasets import sketchbirds
from ecdm_jax.data.pictures.images import to_values
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.repair.closed_form import closed_form_lora
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.lora import initial_lora, scaled
from ecdm_jax.repair.other_prompts import HELD
from ecdm_jax.runtime.runs import TrainingFolder
from ecdm_jax.runtime.storage import write_bytes
from ecdm_jax.tasks.inspected import InspectedModel
from ecdm_jax.training.loop import optimise
from ecdm_jax.training.step import Problem
from ecdm_jax.weights.lora import LoraParams

RIGHT_PICTURES = 16  # of each class, for the plain LoRA
UCE_PICTURES, UCE_ROUNDS, UCE_TOLERANCE, UCE_STEP = 10, 30, 0.05, 0.3


def plain_lora(job: Job, folder: Path) -> LoraParams:
    """The usual denoising loss on right birds, with the repair's layers, rank, steps and teaching rows."""
    model, config, rng = job.model.backbone, job.config, np.random.default_rng(0)
    birds = [sketchbirds.sample_bird(x.name, rng) for x in job.targets for _ in range(RIGHT_PICTURES)]
    latents = model.encode(to_values(np.stack([sketchbirds.draw(bird, rng) for bird in birds])))
    diffusion, size = Diffusion.of(model), config.batch_size // 2

    def loss(params: LoraParams, frozen: tuple, batch: tuple, key: jax.Array) -> tuple[jax.Array, dict]:
        (diffusion, prompts), (clean, classes, timesteps, noise) = frozen, batch
        noisy, alpha = diffusion.schedule.add_noise(clean, noise, timesteps), diffusion.schedule.alpha(timesteps)
        target = alpha**0.5 * noise - (1 - alpha) ** 0.5 * clean if diffusion.schedule.predicts_v else noise
        output = diffusion.unet.replace(lora=scaled(params))(noisy, timesteps, prompts.rows(classes))
        return ((output - target) ** 2).mean(), {}

    def batch_at(step: int) -> tuple:
        rng = np.random.default_rng(step)
        rows, timesteps = rng.integers(len(latents), size=size), rng.integers(diffusion.schedule.length, size=size)
        return latents[rows], rows // RIGHT_PICTURES, timesteps, rng.standard_normal(latents[rows].shape, np.float32)

    frozen = diffusion, jax.device_put(model.conditioning([x.prompt for x in job.targets]))
    problem = Problem(loss, initial_lora(model.unet, config.rank, 0), frozen, batch_at, {})
    folder.mkdir(parents=True, exist_ok=True)
    budget = Budget(config.steps, size, 1, config.steps, 0, False, config.optimiser)
    return scaled(optimise(TrainingFolder(folder, budget), problem))


def uce_lora(
    reader: Reader, model: str, requests: dict[str, dict[str, float]], keep: Sequence[str], path: Path
) -> Path:
    """Draw a few images of each prompt, read them, move its keys and values towards what is lacking, and go on.

    It has a repair's reader, and preserves the unrelated prompts that a repair holds (Gandikota et al., 2024).
    """
    if path.exists():
        return path
    inspected, prompts = InspectedModel.open(Model(model), None, None), list(requests)
    backbone, sampler = inspected.backbone, inspected.sampler(0)
    own, preserved = backbone.embed(prompts), backbone.embed(["", *keep, *HELD.unrelated])
    wanted, unsettled, edited = own.copy(), prompts, sampler
    for turn in range(UCE_ROUNDS):
        for prompt in list(unsettled):
            seen = reader.read(
                edited.draw([prompt] * UCE_PICTURES, range(turn * UCE_PICTURES, (turn + 1) * UCE_PICTURES))
            )
            lacking = {
                x: share - np.mean([each.concepts[x] > 0.5 for each in seen]) for x, share in requests[prompt].items()
            }
            if max(map(abs, lacking.values())) < UCE_TOLERANCE:
                unsettled = [other for other in unsettled if other != prompt]
                continue
            row = prompts.index(prompt)
            for name, gap in lacking.items():
                wanted[row] += UCE_STEP * gap * (backbone.embed([concept_prompt(prompt, name)])[0] - own[row])
        lora = closed_form_lora(backbone.unet, own, wanted, preserved, hold_weight=1.0)
        edited = dataclasses.replace(sampler, backbone=backbone.with_lora(lora))
        if not unsettled:
            break
    write_bytes(path, backbone.lora_file(lora, inspected.title, {}))
    return path
