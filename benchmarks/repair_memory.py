"""A repair from words at Stable Diffusion 1.5's size, with random weights: the time of each part, and the peak memory.

The reader takes no part. `encoders.py` times it.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import in_own_process, report


def measure(arguments: argparse.Namespace, model: str) -> dict[str, Any]:
    import jax
    import numpy as np

    from ecdm_jax.backbone.model import Backbone
    from ecdm_jax.config import RepairConfig
    from ecdm_jax.config.training import Budget
    from ecdm_jax.diffusion.denoiser import Diffusion
    from ecdm_jax.diffusion.paths import PathSampler
    from ecdm_jax.diffusion.sampler import Sampler
    from ecdm_jax.repair.lora import Examples, lora_problem, scaled, training_bytes
    from ecdm_jax.runtime.runs import TrainingFolder
    from ecdm_jax.training.loop import optimise
    from ecdm_jax.training.pieces import fitted_pieces
    from ecdm_jax.training.trial import peak_memory_gb
    from ecdm_jax.weights.kohya import kohya_file

    backbone, size = Backbone(model), (arguments.size, arguments.size)
    config = RepairConfig(steps=arguments.steps, batch_size=arguments.batch)
    sampler = PathSampler(
        Sampler(backbone, backbone.usual_sampling, size, min(arguments.count, backbone.batch_size(size)), 0)
    )
    prompts = "a bird", "a bird with a hat", "a bird with a crest"
    for _ in range(2):  # the first compiles
        start = time.perf_counter()
        paths = sampler.draw(
            lambda rows: tuple(sampler.embedded([prompt] * len(rows)) for prompt in prompts), np.arange(arguments.count)
        )
    edit_seconds = (time.perf_counter() - start) / arguments.count

    latents, noise_levels, noise = map(np.concatenate, (paths.latents, paths.timesteps, paths.positive))
    examples = Examples(latents, noise_levels, np.zeros(len(latents), np.int32), noise)
    reserved = training_bytes(backbone.unet, config.rank)
    pieces, checkpointing = fitted_pieces(backbone, size, [config.batch_size], 1, reserved)
    budget = Budget(config.steps, config.batch_size, pieces, config.steps, 0, False, config.optimiser)
    problem = lora_problem(
        Diffusion.of(backbone, checkpointing), sampler.embedded(prompts), examples, examples, config, 0
    )
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            lora = scaled(optimise(TrainingFolder(Path(folder), budget), problem))
    step_seconds = (time.perf_counter() - start) / config.steps
    if not all(np.isfinite(up).all() and np.any(up) for _, up in lora.values()):
        raise SystemExit("a layer of the LoRA did not train")
    return {
        "device": jax.devices()[0].device_kind,
        "seconds_for_an_edited_image": edit_seconds,
        "seconds_for_a_step": step_seconds,
        "file_mb": len(kohya_file(lora, "random", {})) / 1e6,
        "peak_gb": peak_memory_gb(),
    }


def write_backbone() -> str:
    from random_models import random_model

    return random_model("sd1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, default in {"--size": 512, "--count": 4, "--batch": 16, "--steps": 10}.items():
        parser.add_argument(flag, type=int, default=default)
    report("a repair from words", **in_own_process(measure, parser.parse_args(), in_own_process(write_backbone)))
