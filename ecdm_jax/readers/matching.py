"""The paper's reader: which concepts did a model use to draw this image from its prompt? (Sec. 3.4)"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from ecdm_jax.backbone.memory import MemoryPlan
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.energy.matching import read_by_matching
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.errors import InputError
from ecdm_jax.readers.batches import read_in_batches, with_off_subject
from ecdm_jax.readers.energy import EnergyReader, encode_and_screen
from ecdm_jax.readers.interface import Reading, Record
from ecdm_jax.readers.scoring import ConfusionCounts, ProbabilityArray
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import digest

SCORED_EXAMPLES = 64


@dataclasses.dataclass(frozen=True)
class MatchingReader:
    vocabulary: Vocabulary
    model: ConceptModel
    backbone: Backbone
    size: tuple[int, int]
    plan: MemoryPlan
    inspected: Backbone
    class_prompts: list[str]  # the inspected model's prompt for each class, and last for no class
    negative_prompt: str
    steps: int
    null_text_steps: int
    default: EnergyReader | None  # gives the examples and knows the subject; None until the run has finished
    method: str = "matching"
    question: str = "Which concepts did the model use?"

    def __post_init__(self) -> None:
        if self.inspected is not self.backbone:
            _require_same_latents(self.backbone, self.inspected)

    @property
    def key(self) -> str:
        settings = self.class_prompts, self.negative_prompt, self.steps, self.null_text_steps
        return digest([self.method, self.default and self.default.key, self.inspected.key, *settings])

    def records(self, measure: bool = False) -> list[Record]:
        """Matching depends on the inspected model, so it is scored on request, on some of the run's examples."""
        if not self.default:
            return [Record("labels")] * len(self.vocabulary.concepts)
        bases = [record.basis for record in self.default.records()]
        if not measure:
            return [Record(basis) for basis in bases]
        examples = self.default.examples(SCORED_EXAMPLES)
        latents = examples.latents.astype(np.float32)
        match = self._matcher([self.class_prompts[label] for label in examples.classes])
        readings = in_batches(
            match,
            latents,
            np.arange(len(latents)),
            size=self.plan.batch_size,
            label="Scoring the reader",
            across_hosts=True,
        )
        scores = ConfusionCounts.per_concept(readings, examples.labels)
        return [Record(basis, score) for basis, score in zip(bases, scores, strict=True)]

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        match = self._matcher([prompt or self.class_prompts[-1] for prompt in prompts or [""] * len(pictures)])

        def read_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            batch = [pictures[row] for row in rows]
            latents, reasons = encode_and_screen(self.backbone, self.size, batch)
            if self.default:
                reasons = with_off_subject(
                    reasons, self.default.off_subject(batch, self.default.energy_features.activations(latents))
                )
            return match(latents, rows), reasons

        return read_in_batches(read_batch, len(pictures), self.plan.batch_size)

    def _matcher(self, prompts: Sequence[str]) -> Callable[[np.ndarray, np.ndarray], ProbabilityArray]:
        """A function from latents, and the indices of their prompts, to probabilities."""
        distinct, choices = np.unique(prompts, return_inverse=True)
        embedded = self.inspected.conditioning([*map(str, distinct), self.negative_prompt])
        ours, theirs = (Diffusion.of(x, self.plan.gradient_checkpointing) for x in (self.backbone, self.inspected))
        timesteps = ours.schedule.timesteps(self.steps)

        def match(latents: np.ndarray, rows: np.ndarray) -> ProbabilityArray:
            prompt, empty = embedded.rows(choices[rows]), embedded.rows(slice(-1, None))
            return read_by_matching(self.model, ours, theirs, latents, prompt, empty, timesteps, self.null_text_steps)

        return match


def _require_same_latents(ours: Backbone, theirs: Backbone) -> None:
    """Energy matching compares noise predictions, so both models must mean the same by a latent and a timestep."""
    ramp = np.linspace(-1, 1, 8 * ours.stride, dtype=np.float32)
    card = np.stack([*np.meshgrid(ramp, ramp), np.sign(np.outer(ramp, ramp))], axis=-1)[None]
    if ours.latent_shape(card.shape[1:3]) == theirs.latent_shape(card.shape[1:3]):
        latents = ours.encode(card)
        levels = [Diffusion.of(model).schedule.alphas[:-1] for model in (ours, theirs)]
        same_noise = levels[0].shape == levels[1].shape and np.allclose(levels[0], levels[1], atol=1e-3)
        if same_noise and np.linalg.norm(theirs.encode(card) - latents) < 0.1 * np.linalg.norm(latents):
            return
    raise InputError(
        f"{theirs.id} has another latent space or noise schedule than the run's backbone, so their energies cannot "
        "be matched.\nSet `method` to calibrated, which reads its images through pixels."
    )
