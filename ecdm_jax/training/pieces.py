"""Splits a training batch into pieces that fit the device. The step's result is the same, up to rounding."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from ecdm_jax.backbone import memory
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.runtime import devices, hosts

CPU_PIXELS = 2 * 512**2  # in one piece, where the memory is not known
COPIES = 7  # of the trained parameters: they and Adam's two moments, before and after the step, and the gradient


class Pieces(NamedTuple):
    per_batch: int
    gradient_checkpointing: bool


def state_bytes(params: Any) -> int:
    return COPIES * sum(4 * leaf.size for leaf in jax.tree.leaves(params))


def fitted_pieces(
    backbone: Backbone, size: tuple[int, int], batch_sizes: Sequence[int], fewest: int, reserved: int
) -> Pieces:
    """The images' batch size comes first, and the count divides all of them. `reserved` bytes are needed besides."""
    shares = max(math.gcd(*batch_sizes) // (fewest * hosts.count()), 1)
    used = max(count for count in range(1, len(hosts.local_devices()) + 1) if shares % count == 0)
    rows = max(batch_sizes[0] // (used * hosts.count()), fewest)
    counts = {rows // (n * fewest): n * fewest for n in range(1, shares // used + 1) if shares // used % n == 0}
    if (free := devices.free_memory()) is None:
        small = (each for each in counts if each * math.prod(size) <= CPU_PIXELS)
        return Pieces(counts[max(small, default=min(counts))], backbone.gradient_checkpointing)
    plan = memory.plan(backbone.footprint(size), free - reserved, 1, counts, backbone.gradient_checkpointing)
    count, checkpointing = map(hosts.agreed, (counts[plan.batch_size], int(plan.gradient_checkpointing)))
    return Pieces(count, bool(checkpointing))
