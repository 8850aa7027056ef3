"""What a device can do. Each rule is a function of its description, so that any card can be tried on a CPU."""

import dataclasses
import functools
import os
import shutil
import weakref
from typing import Any, Literal

import jax

from ecdm_jax.errors import InputError, check_precision

USABLE = 0.85  # of the memory. The rest is for fragmentation, cuDNN's workspaces, and the error of our predictions

_WEIGHTS: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Device:
    platform: str  # cpu, gpu or tpu
    name: str = "CPU"
    capability: float | None = None  # CUDA's compute capability
    memory: int | None = None  # the bytes that JAX may use: by default, three quarters of a GPU's. None on a CPU

    def __str__(self) -> str:
        return self.name + (f" ({self.memory / 2**30:.1f} GiB usable)" if self.memory else "")


@functools.cache
def current() -> Device:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return Device("cpu")
    capability = float(device.compute_capability) if "cuda" in device.client.platform_version.lower() else None
    return Device(device.platform, device.device_kind, capability, (device.memory_stats() or {}).get("bytes_limit"))


def idle_gpu_warning(device: Device) -> str | None:
    """JAX falls back to the CPU if its CUDA libraries are absent or broken."""
    if device.platform != "cpu" or os.environ.get("JAX_PLATFORMS") == "cpu" or not shutil.which("nvidia-smi"):
        return None
    return (
        "This computer has NVIDIA's driver, but JAX finds no GPU, so this runs on the CPU. "
        'Install CUDA for JAX with: pip install "ecdm-jax[cuda13]" (or cuda12, for a driver before 580).'
    )


def precision_for(device: Device, asked: str = "auto") -> str:
    """The half precision that the device computes in fast, if it has one."""
    check_precision(asked)
    lacks_bfloat16 = device.capability is not None and device.capability < 8
    if asked == "bfloat16" and lacks_bfloat16:
        raise InputError(f"The {device.name} has no bfloat16. Pass --precision float16.")
    if asked != "auto":
        return asked
    if device.platform == "cpu":  # many have no bfloat16 instructions
        return "float32"
    if not lacks_bfloat16:
        return "bfloat16"
    # The P100, Volta and Turing. float16 is slow on other Pascal cards, and known to give NaN on the GTX 16 series.
    return "float16" if device.capability in (6.0, 7.0, 7.2, 7.5) and "GTX 16" not in device.name else "float32"


def attention_kernel(device: Device, dtype: Any, head_width: int, queries: int, keys: int) -> Literal["cudnn", "xla"]:
    """cuDNN's fused attention wherever it works under `jax.grad` too.

    Its backward pass refuses odd lengths, which rules out cross-attention over 77 tokens. Only on Hopper does it take
    heads wider than 128, and Stable Diffusion 1 has 160.
    """
    if device.capability is None or device.capability < 8 or dtype not in ("bfloat16", "float16"):
        return "xla"
    widest = 256 if 9 <= device.capability < 10 else 128
    fits = head_width % 8 == 0 and head_width <= widest and queries % 2 == 0 and keys % 2 == 0
    return "cudnn" if fits else "xla"


def reserve(owner: Any, size: int) -> None:
    """Note that `owner` keeps, or will keep, this many bytes of weights on each device for as long as it lives."""
    _WEIGHTS[owner] = size


def free_memory() -> int | None:
    """The bytes of each device that are left for a job, beside the weights of every open model."""
    memory = current().memory
    return None if memory is None else int(USABLE * memory) - sum(_WEIGHTS.values())
