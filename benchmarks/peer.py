"""The three rows of speed.py in PyTorch diffusers, at its best: fused attention, channels last, and fused AdamW."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from flax import traverse_util
from torch.nn.functional import gelu

from ecdm_jax.energy.concept import ALPHA_FLOOR

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def tensor(array: Any) -> torch.Tensor:
    values = torch.tensor(np.asarray(array), device=DEVICE)
    return values.permute(0, 3, 1, 2) if values.ndim == 4 else values


class Peer:
    def __init__(self, folder: Path, dtype: str) -> None:
        self.dtype, self.scheduler = getattr(torch, dtype), DDIMScheduler.from_pretrained(folder / "scheduler")
        unet = UNet2DConditionModel.from_pretrained(folder / "unet", torch_dtype=self.dtype)
        self.unet = unet.to(DEVICE, memory_format=torch.channels_last).requires_grad_(False)

    def rows(
        self, model: Any, inputs: tuple[Any, ...], steps: int, compiled: bool
    ) -> dict[str, Callable[[], np.ndarray]]:
        """`model` is our ConceptModel, whose weights D_v takes here too."""
        latents, concepts, timesteps, noise = map(tensor, inputs)
        flat = traverse_util.flatten_dict(
            {k: model.params[k] for k in ("present", "absent")} | model.params["concept_network"], sep="."
        )
        weights = {name: tensor(value).requires_grad_() for name, value in flat.items()}
        optimiser = torch.optim.AdamW(weights.values(), 1e-6, betas=(0.9, 0.99), fused=True)
        subject, empty, scheduler = tensor(model.constants.subject), tensor(model.constants.empty), self.scheduler
        alpha = scheduler.alphas_cumprod.to(DEVICE)[timesteps].view(-1, 1, 1, 1)
        predicts_v = scheduler.config.prediction_type == "v_prediction"

        def predict(noisy: torch.Tensor, timesteps: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
            return self.unet(noisy.to(self.dtype), timesteps, context.to(self.dtype)).sample.float()

        def context_of(concepts: torch.Tensor) -> torch.Tensor:
            def dense(x: torch.Tensor, index: int) -> torch.Tensor:
                return x @ weights[f"Dense_{index}.kernel"] + weights.get(f"Dense_{index}.bias", 0)

            mixed = torch.lerp(weights["absent"], weights["present"], concepts[..., None])
            hidden = dense(dense(mixed, 1).flatten(1) * mixed.shape[-1] ** -0.5, 0)
            hidden = hidden + gelu(dense(gelu(hidden, approximate="tanh"), 2), approximate="tanh")
            return subject + dense(hidden * hidden.shape[1] ** -0.5, 3).view(-1, *subject.shape)

        def energy(concepts: torch.Tensor) -> torch.Tensor:
            noisy = alpha.sqrt() * latents + (1 - alpha).sqrt() * noise
            output = predict(noisy, timesteps, context_of(concepts))
            predicted = alpha.sqrt() * output + (1 - alpha).sqrt() * noisy if predicts_v else output
            return ((predicted - noise) ** 2 / alpha.clamp(min=ALPHA_FLOOR)).mean()

        with torch.no_grad():
            contexts = torch.cat([empty.expand(len(noise), -1, -1), context_of(concepts)])
        guided, loss = (torch.compile(f, mode="reduce-overhead") if compiled else f for f in (predict, energy))

        @torch.no_grad()
        def sampling() -> np.ndarray:
            scheduler.set_timesteps(steps)
            x = noise
            for timestep, on_device in zip(scheduler.timesteps, scheduler.timesteps.to(DEVICE), strict=True):
                base, wanted = guided(torch.cat([x, x]), on_device, contexts).chunk(2)
                x = scheduler.step(base + 3 * (wanted - base), timestep, x).prev_sample
            return x.permute(0, 2, 3, 1).cpu().numpy()

        def gradient() -> np.ndarray:
            variable = concepts.clone().requires_grad_()
            return torch.autograd.grad(loss(variable), variable)[0].cpu().numpy()

        def training() -> np.ndarray:
            optimiser.zero_grad()
            (value := loss(concepts)).backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimiser.step()
            return value.detach().cpu().numpy()

        return {"sampling": sampling, "gradient": gradient, "training": training}


def peak_gb() -> float | None:
    return torch.cuda.max_memory_allocated() / 2**30 if DEVICE == "cuda" else None
