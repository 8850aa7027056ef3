"""The model with a LoRA that is being trained: its examples, its training, and the measuring of its rates."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.backbone.model import ENCODED_EMPTY, Backbone
from ecdm_jax.config import RepairConfig
from ecdm_jax.config.training import Budget
from ecdm_jax.diffusion.denoiser import Diffusion, predicted_noise
from ecdm_jax.diffusion.paths import STEPS, Paths
from ecdm_jax.diffusion.sampler import Sampler
from ecdm_jax.repair.correcting import Aims, Measurement
from ecdm_jax.repair.examples import TeacherImages, TrainingSet
from ecdm_jax.repair.lora import Examples, lora_problem, scaled, training_bytes
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.batching import in_batches, in_threads
from ecdm_jax.runtime.runs import TrainingFolder
from ecdm_jax.tasks.steering import Steerer
from ecdm_jax.training.loop import optimise
from ecdm_jax.training.pieces import fitted_pieces
from ecdm_jax.weights.lora import LoraParams

LOWEST_TAUGHT = 0.2  # of the noise schedule. Below it the model draws details, which are left as they are


class Student:
    """`held` has a prompt for each image whose path the LoRA must leave as it is.

    With `has_edits`, every step is taught, since an edit may work against its prompt to the very end.
    """

    def __init__(
        self, steerer: Steerer, taught: Sequence[TeacherImages], held: Sequence[str], seed: int, has_edits: bool
    ) -> None:
        self.has_edits = has_edits
        self.paths, self.reader, self.seed = steerer.paths, steerer.reader, seed
        self.sampler, self.model = self.paths.sampler, self.paths.backbone
        mended = sorted({str(prompt) for images in taught for prompt in images.prompts})
        prompts = dict.fromkeys([self.sampler.negative_prompt, *held, *mended])
        self._rows = {prompt: row for row, prompt in enumerate(prompts)}
        self.conditioning = self.paths.embedded(list(prompts))
        self.kept = self._kept(np.array(held), taught)

    def examples(self, images: TeacherImages) -> Examples:
        examples = self._along(images.paths, images.prompts, images.paths.positive)
        return examples.rows(self._is_taught(examples.timesteps))

    def moved(self, params: LoraParams, images: TeacherImages, distances: np.ndarray) -> Examples:
        """The LoRA's own predictions, each moved towards its teacher's by that image's distance."""
        examples = self.examples(images)
        shares = distances.repeat(STEPS)[self._is_taught(images.paths.timesteps.ravel()), None, None, None]
        if (shares == 1).all():
            return examples
        own = self._predictions(self.model.with_lora(scaled(params)), examples)
        return examples._replace(noise=(own + shares * (examples.noise - own)).astype(own.dtype))

    def train(
        self, start: LoraParams | None, taught: Examples, config: RepairConfig, folder: Path, label: str
    ) -> LoraParams:
        model, reserved = self.model, training_bytes(self.model.unet, config.rank)
        pieces, checkpointing = fitted_pieces(
            model, self.sampler.size, [config.batch_size], config.accumulate or 1, reserved
        )
        diffusion = Diffusion.of(model, checkpointing)
        problem = lora_problem(diffusion, self.conditioning, taught, self.kept, config, self.seed)
        if start is not None:
            problem = dataclasses.replace(problem, params=start)
        budget = Budget(
            config.steps, config.batch_size, pieces, config.checkpoint_every, self.seed, False, config.optimiser
        )
        return optimise(TrainingFolder(folder, budget), problem, label)

    def measure(self, params: LoraParams, training_set: TrainingSet) -> Measurement:
        """With the job's own sampler, on noise that neither the examples nor the proof have.

        A stated share that seems near is measured twice, so that the correcting does not end on a lucky draw.
        """
        repaired = dataclasses.replace(self.sampler, backbone=self.model.with_lora(scaled(params)))
        first, target = self._measure(repaired, training_set), training_set.target
        if hosts.agreed(int(target.only_shares and bool(target.mixed) and not first.clear_misses.any())):
            return first.pooled(self._measure(repaired, training_set))
        return first

    def _measure(self, repaired: Sampler, training_set: TrainingSet) -> Measurement:
        indices, aims = training_set.indices_to_measure(), Aims.of(self.reader, training_set.target)
        prompts = [training_set.target.prompt] * len(indices)
        reading = self.reader.read(repaired.draw(prompts, indices.tolist()), prompts)
        shown = reading.probabilities[[not reason for reason in reading.abstained]] > 0.5
        return Measurement(aims, shown.mean(0) if len(shown) else aims.low, len(shown))

    def _kept(self, prompts: np.ndarray, taught: Sequence[TeacherImages]) -> Examples:
        """The held prompts on their own paths. Guidance also needs the negative prompt to hold on every path."""
        rng, own = np.random.default_rng(0), self.paths.of_prompts(prompts, self.paths.new_indices(len(prompts)))
        positive, every = self._along(own, prompts, own.positive), [own, *(images.paths for images in taught)]
        negative = Examples.joined(
            [self._along(x, [self.sampler.negative_prompt] * len(x.final), x.negative) for x in every]
        )
        parts, half = [positive], len(positive.prompts) // 2
        if self.has_edits:  # on the edited paths too, where only the words can tell a neighbour from the mended prompt
            mended = Examples.joined([self.examples(images) for images in taught])
            crossed = mended.rows(rng.integers(len(mended.prompts), size=half))
            crossed = crossed._replace(prompts=rng.permutation(positive.prompts)[:half])
            parts.append(crossed._replace(noise=self._predictions(self.model, crossed)))
        if ENCODED_EMPTY in self._rows:  # other tools guide with it, so it must hold on every path too
            encoded = negative.rows(rng.permutation(len(negative.prompts))[:half])
            encoded = encoded._replace(prompts=np.full_like(encoded.prompts, self._rows[ENCODED_EMPTY]))
            parts.append(encoded._replace(noise=self._predictions(self.model, encoded)))
        return Examples.joined([*parts, negative.rows(rng.permutation(len(negative.prompts))[:half])])

    def _along(self, paths: Paths, prompts: Sequence[str] | np.ndarray, noise: np.ndarray) -> Examples:
        rows = np.array([self._rows[prompt] for prompt in prompts], np.int32).repeat(STEPS)
        return Examples(np.concatenate(paths.latents), np.concatenate(paths.timesteps), rows, np.concatenate(noise))

    def _is_taught(self, timesteps: np.ndarray) -> np.ndarray:
        return timesteps >= (0 if self.has_edits else LOWEST_TAUGHT) * self.paths.diffusion.schedule.length

    def _predictions(self, model: Backbone, examples: Examples) -> np.ndarray:
        diffusion = Diffusion.of(model)

        def predict(latents: np.ndarray, timesteps: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return predicted_noise(diffusion, latents, timesteps, self.conditioning.rows(rows))

        return in_batches(in_threads(predict), *examples[:3], size=self.sampler.batch_size, across_hosts=True)
