"""Compile each job for a GPU at the real size, and set XLA's analysis of its memory beside our prediction.

It needs JAX's CUDA plugin, but no GPU and no weights: XLA compiles for a card that is only described. Nothing runs.
The batch and gradient checkpointing are what the product would choose on that card.

    JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 python benchmarks/gpu_memory.py sd1 "RTX 3070" [JOB ...]
"""

import argparse
import functools
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from measuring import report
from random_models import UNETS, configs_only

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.backbone.vae import VAE
from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Method, Optimiser, RepairConfig
from ecdm_jax.diffusion.denoiser import Diffusion, predicted_noise
from ecdm_jax.diffusion.sampler import sample_latents
from ecdm_jax.diffusion.schedule import Schedule
from ecdm_jax.energy.energies import Energies
from ecdm_jax.energy.features import Grid, energy_slopes, linearise
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.repair import lora
from ecdm_jax.runtime import devices
from ecdm_jax.tasks.impute import filling_noise
from ecdm_jax.training.batches import Rows
from ecdm_jax.training.ecdm import Batch, total_loss
from ecdm_jax.training.pieces import fitted_pieces, state_bytes
from ecdm_jax.training.step import State, build_step

GIB, CONCEPTS, BATCH = 2**30, 112, 16
CARDS = {"T4": (7.5, 15), "RTX 3070": (8.6, 8), "RTX 4090": (8.9, 24), "RTX 5090": (12.0, 32)}  # capability, GiB
JOBS = ("train", "generate", "decode", "interpret", "intervene", "impute", "repair")
# Only the capability and the memory are the card's own. The rest steers XLA's choice of kernels, not of buffers.
DESCRIPTION = """platform_name: "CUDA" device_description_str: "{name}"
runtime_version {{ major: 12 minor: 9 }} dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {major} minor: {minor} }} device_memory_size: {memory}
  core_count: 46 fpus_per_core: 128 clock_rate_ghz: 1.7 memory_bandwidth: 448000000000 l2_cache_size: 4194304
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 1024
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 65536 shared_memory_per_core: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}"""
WITHOUT_A_DEVICE = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}  # Triton's tiles need tuning
WITHOUT_A_DEVICE |= {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}  # nothing runs


def shaped(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def size_of(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class Programs:
    """For each job: its function, its arguments by shape, the bytes predicted beside the weights, and its plan."""

    def __init__(self, backbone: Backbone, side: int | None, target: Any) -> None:
        self.backbone, self.size, self.target = backbone, backbone.image_size(side), target
        self.latent, self.footprint = backbone.latent_shape(self.size), backbone.footprint(self.size)
        self.unet = UNet(backbone.unet_network.parameter_shapes(), backbone.unet_network)
        self.vae = VAE(backbone.vae_network.parameter_shapes(), backbone.vae_network)
        width, pooled = backbone.unet_network["cross_attention_dim"], [*backbone.clips.values()][-1].projection
        texts = shaped(77, width), shaped(77, width), shaped(20, width)
        constants = Constants(
            *texts, shaped(20), shaped(CONCEPTS), shaped(20, 32, CONCEPTS), pooled and shaped(2, pooled)
        )
        model = ConceptModel.assemble(None, constants, Vocabulary(tuple(map(str, range(CONCEPTS)))), Method(), ())
        self.model = jax.eval_shape(ConceptModel.initialised, model, jax.random.key(0), shaped(2, CONCEPTS, width))
        self.timesteps = shaped(21, dtype=np.int32)

    def diffusion(self, checkpointing: bool = False) -> Diffusion:
        unet = self.unet.replace(gradient_checkpointing=checkpointing)
        return Diffusion(unet, Schedule.from_config(self.backbone.scheduler))

    def conditioning(self, rows: int) -> Conditioning:
        return jax.eval_shape(ConceptModel.conditioning, self.model, shaped(rows, CONCEPTS))

    def backward(self, checkpointing: bool) -> float:
        return self.footprint.checkpointed if checkpointing else self.footprint.gradient

    def generate(self) -> Any:
        count = self.backbone.batch_size(self.size)
        told, indices = (self.conditioning(count), self.conditioning(1)), shaped(count, dtype=np.int32)
        arguments = self.diffusion(), *told, 0, indices, self.timesteps, 7.5, 0.0, True
        function = functools.partial(sample_latents, shape=self.latent)
        return jax.jit(function), arguments, 2 * count * self.footprint.forward, (count, False)

    def decode(self) -> Any:
        return jax.jit(VAE.decode), (self.vae, shaped(1, *self.latent)), self.footprint.autoencoder, (1, False)

    def interpret(self) -> Any:
        count, checkpointing = plan = self.backbone.plan(self.size, 2)
        latents, linear = shaped(count, *self.latent), jax.eval_shape(linearise, self.model)
        arguments = self.diffusion(checkpointing), latents, Grid(shaped(count, dtype=np.int32), latents), *linear
        function = functools.partial(energy_slopes, weighted=True)
        return jax.jit(function), arguments, 2 * count * self.backward(checkpointing), plan

    def intervene(self) -> Any:
        count = self.backbone.batch_size(self.size)
        arguments = (
            self.diffusion(),
            shaped(count, *self.latent),
            shaped(count, dtype=np.int32),
            self.conditioning(count),
        )
        return jax.jit(predicted_noise), arguments, count * self.footprint.forward, (count, False)

    def impute(self) -> Any:
        count, checkpointing = plan = self.backbone.plan(self.size, 2)
        told, latents = (self.conditioning(count), self.conditioning(1)), shaped(count, *self.latent)
        region = shaped(count, *self.latent[:2], 1)
        arguments = self.diffusion(checkpointing), *told, 3.0, latents, shaped(dtype=np.int32), latents, region
        return jax.jit(filling_noise), arguments, 2 * count * self.backward(checkpointing), plan

    def train(self) -> Any:
        def batch(pieces: int) -> Batch:
            def rows(count: int, latents: bool) -> Rows:
                lead = 1, pieces, count // pieces
                labels, places = (
                    Labels(shaped(*lead, CONCEPTS), shaped(*lead, CONCEPTS, dtype=bool)),
                    shaped(*lead, dtype=np.int32),
                )
                return Rows(shaped(*lead, *self.latent) if latents else None, places, labels, places)

            return Batch(rows(BATCH, True), rows(128, False))

        def frozen(diffusion: Diffusion) -> Energies:
            return Energies.of(self.model.replace(params=None), diffusion, Vocabulary(()))

        params = self.model.params
        return self._training(total_loss, params, frozen, batch, state_bytes(params))

    def repair(self) -> Any:
        def batch(pieces: int) -> lora.LoraBatch:
            lead = 1, pieces, BATCH // pieces
            latents, numbers = shaped(*lead, *self.latent), shaped(*lead, dtype=np.int32)
            return lora.LoraBatch(lora.Examples(latents, numbers, numbers, latents), shaped(*lead))

        params, reserved = (
            lora.initial_lora(self.unet, RepairConfig.rank, 0),
            lora.training_bytes(self.unet, RepairConfig.rank),
        )
        return self._training(lora.lora_loss, params, lambda x: (x, self.conditioning(48), 3.0), batch, reserved)

    def _training(self, loss: Any, params: Any, frozen: Any, batch: Any, reserved: int) -> Any:
        pieces, checkpointing = fitted_pieces(self.backbone, self.size, [BATCH], 1, reserved)
        state = jax.eval_shape(lambda params: State.initial(params, Optimiser(), 0), params)
        arguments, rows = (state, frozen(self.diffusion(checkpointing)), batch(pieces), 0.1), BATCH // pieces
        step = build_step(loss, Optimiser(), [self.target])
        return step, arguments, reserved + rows * self.backward(checkpointing), (rows, checkpointing)


def measure(family: str, card: str, jobs: list[str], precision: str, side: int | None, checkpointing: bool) -> None:
    capability, memory = CARDS[card]
    device = devices.Device("gpu", card, capability, int(0.75 * memory * GIB))
    major, minor = str(capability).split(".")
    description = DESCRIPTION.format(name=card, major=major, minor=minor, memory=memory * GIB)
    target = topologies.get_topology_desc(card, "cuda", target_config=description, topology="1x1x1").devices[0]
    with mock.patch.object(devices, "current", lambda: device), mock.patch.object(Backbone, "weight_bytes", 0):
        backbone = Backbone(configs_only(family), precision, gradient_checkpointing=checkpointing)
        programs = Programs(backbone, side, target)
        texts = sum(size_of(clip.parameter_shapes()) for clip in backbone.clips.values()) * backbone.dtype.itemsize // 4
        devices.reserve(backbone, weights := size_of((programs.unet, programs.vae)) + texts)
        placed = jax.sharding.SingleDeviceSharding(target)
        for job in jobs:
            function, arguments, predicted, (batch, checkpointing) = getattr(programs, job)()
            where = None if job in ("train", "repair") else placed  # pmap places its own
            types = jax.tree.map(jax.typeof, arguments)
            arguments = jax.tree.map(lambda x, to=where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=to), types)
            found = function.lower(*arguments).compile(WITHOUT_A_DEVICE).memory_analysis()
            total = found.argument_size_in_bytes + found.output_size_in_bytes + found.temp_size_in_bytes
            beside = total - size_of(programs.vae if job == "decode" else programs.unet)
            if job != "decode":
                predicted += programs.footprint.kernels
            report(
                job,
                family=family,
                card=card,
                precision=backbone.dtype.name,
                side=programs.size[0],
                batch=batch,
                gradient_checkpointing=checkpointing,
                gib={
                    "weights": weights / GIB,
                    "predicted": predicted / GIB,
                    "xla": beside / GIB,
                    "limit": device.memory / GIB,
                },
                error={"with weights": (predicted - beside) / (weights + beside), "without": predicted / beside - 1},
                fits=weights + beside <= device.memory,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=UNETS)
    parser.add_argument("card", choices=CARDS)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--side", type=int, help="in pixels (default: the model's own)")
    parser.add_argument("--checkpointing", action="store_true", help="even where the memory does not need it")
    measure(**vars(parser.parse_args()))
