"""The training loop: steps, metrics and checkpoints, for any loss function."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ecdm_jax.errors import InputError
from ecdm_jax.progress import progress
from ecdm_jax.runs import Run
from ecdm_jax.training.step import Loss, State, build_optimiser, build_step

log = logging.getLogger(__name__)

LOG_EVERY = 10


def optimise(
    run: Run, loss: Loss, params: Any, frozen: Any, batch_at: Callable[[int], Any], extras: dict[str, Any]
) -> Any:
    """Train from `params`, or from the run's newest checkpoint, and return the last parameters.

    `batch_at(step)` is the batch over all devices. `extras` are stored in every checkpoint.
    """
    config = run.config
    optimiser = build_optimiser(config.optimiser, config.steps)
    state = State.initial(params, optimiser, jax.random.key(config.seed))
    if run.steps:
        state = state.restored(run.load())
        log.info("Resuming %s from step %d.", run.folder, state.step)
    first = int(state.step)
    run.rewind_log(first)

    devices = _devices_for(batch_at(first))
    state, frozen = jax.device_put((state, frozen), NamedSharding(Mesh(devices, ("devices",)), PartitionSpec()))
    take_step, recent, clock = build_step(loss, optimiser, devices), [], time.perf_counter()
    with progress("Training", config.steps, first) as advance:
        for step in range(first + 1, config.steps + 1):
            batch = jax.tree.map(lambda x: x.reshape(len(devices), -1, *x.shape[1:]), batch_at(step - 1))
            state, metrics = take_step(state, frozen, batch)
            recent.append(metrics)
            saving = step % config.checkpoint_every == 0 or step == config.steps
            if saving or step % LOG_EVERY == 0:
                means = jax.tree.map(lambda *values: float(np.mean(values)), *jax.device_get(recent))
                if not all(map(math.isfinite, means.values())):
                    raise InputError(
                        f"The loss was no longer finite by step {step}; earlier checkpoints are kept. "
                        "Try a lower --optimiser.learning-rate, or --precision float32."
                    )
                run.log({"step": step, **means, "seconds_per_step": (time.perf_counter() - clock) / len(recent)})
                if saving:
                    run.save(step, state.to_arrays() | extras)
                advance(len(recent))
                recent, clock = [], time.perf_counter()
    return jax.device_get(state.params)


def _devices_for(batch: Any) -> list[Any]:
    """As many local devices as share the batch evenly."""
    devices, rows = jax.local_devices(), math.gcd(*(len(array) for array in jax.tree.leaves(batch)))
    count = max(n for n in range(1, len(devices) + 1) if rows % n == 0)
    if count < len(devices):
        log.warning("Using %d of %d devices: make the batch sizes multiples of %d.", count, len(devices), len(devices))
    return devices[:count]
