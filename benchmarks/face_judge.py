"""A judge of drawn faces that shares nothing with a repair from words: DINOv2 in PyTorch, and logistic regression.

It learns from people's labels of real faces that have been through the miniature's autoencoder, as drawn ones have.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKL
from measuring import report, shared
from PIL import Image
from transformers import AutoModel

from ecdm_jax.config import CelebAHQ
from ecdm_jax.config.reading import DINOV2
from ecdm_jax.data.datasets.dataset import open_picture
from ecdm_jax.data.datasets.sources import load_dataset
from ecdm_jax.runtime.storage import cached

SIDE, BATCH, HELD_OUT, PENALTY = 112, 50, 800, 0.03
MEAN, SPREAD = torch.tensor([0.485, 0.456, 0.406])[:, None, None], torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def as_tensor(pictures: Sequence[Image.Image]) -> torch.Tensor:
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 255


@functools.cache
def dinov2() -> torch.nn.Module:
    return AutoModel.from_pretrained(DINOV2).eval()


@torch.no_grad()
def features(pixels: torch.Tensor) -> torch.Tensor:
    parts = []
    for batch in pixels.split(BATCH):
        enlarged = torch.nn.functional.interpolate(batch, SIDE, mode="bicubic")
        tokens = dinov2()((enlarged - MEAN) / SPREAD).last_hidden_state
        parts.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1), tokens[:, 1:].amax(1)], 1))
    return torch.cat(parts)


class FaceJudge:
    def __init__(self) -> None:
        self.faces = load_dataset(
            CelebAHQ(path=str(shared("data/celeba_hq.tar.gz")), all_classes=True, all_concepts=True)
        )
        self.concepts, self.labels = self.faces.vocabulary.concepts, self.faces.labels.values
        real = torch.load(cached("benchmarks", "face-features", self._write_features))
        self.mean, self.spread = real.mean(0), real.std(0)
        self.linear = _logistic((real[HELD_OUT:] - self.mean) / self.spread, torch.tensor(self.labels[HELD_OUT:]))
        self.held_out = self._probabilities(real[:HELD_OUT]) > 0.5

    def __call__(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        return self._probabilities(features(as_tensor(pictures)))

    def report_record(self, names: Sequence[str]) -> None:
        for name in names:
            truth, said = (x[:HELD_OUT, self.concepts.index(name)] > 0.5 for x in (self.labels, self.held_out))
            report(f"the judge on {name}", sensitivity=said[truth].mean(), specificity=1 - said[~truth].mean())

    @torch.no_grad()
    def _probabilities(self, given: torch.Tensor) -> np.ndarray:
        return self.linear((given - self.mean) / self.spread).sigmoid().numpy()

    @torch.no_grad()
    def _write_features(self, path: Path) -> None:
        vae = AutoencoderKL.from_pretrained(shared("backbones/photos"), subfolder="vae", torch_dtype=torch.float32)
        real = as_tensor([open_picture(picture) for picture in self.faces.pictures])
        soft = torch.cat([vae(2 * batch - 1).sample for batch in real.split(BATCH)])
        torch.save(features((soft / 2 + 0.5).clamp(0, 1)), path)


def _logistic(inputs: torch.Tensor, labels: torch.Tensor) -> torch.nn.Linear:
    """A rare value weighs more, so that an attribute such as eyeglasses is not overlooked."""
    torch.manual_seed(0)
    linear, rates = torch.nn.Linear(inputs.shape[1], labels.shape[1]), labels.mean(0)
    weights = torch.where(labels > 0.5, 0.5 / rates, 0.5 / (1 - rates)).sqrt()
    optimiser = torch.optim.LBFGS(linear.parameters(), max_iter=150, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        errors = torch.nn.functional.binary_cross_entropy_with_logits(linear(inputs), labels, weights, reduction="sum")
        total = errors / len(inputs) + PENALTY * linear.weight.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return linear
