"""The optimiser, and one pmapped training step for any loss function."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from flax import serialization, struct
from jaxtyping import Array, Int, UInt32

from ecdm_jax.config import Optimiser

# loss(params, frozen, batch, key) -> (the mean loss over this device's rows, further figures to log)
Loss = Callable[[Any, Any, Any, Array], tuple[Array, dict[str, Array]]]


class State(struct.PyTreeNode):
    """Everything that changes during training. `step` is also the position in the data."""

    params: Any
    optimiser: Any
    key: UInt32[Array, " words"]
    step: Int[Array, ""]

    @classmethod
    def initial(cls, params: Any, optimiser: optax.GradientTransformation, key: Array) -> "State":
        return cls(params, optimiser.init(params), jax.random.key_data(key), jax.numpy.int32(0))

    def to_arrays(self) -> dict[str, Any]:
        """Nested dicts of NumPy arrays, which Orbax restores on any number of devices."""
        return jax.tree.map(np.asarray, serialization.to_state_dict(self))

    def restored(self, arrays: dict[str, Any]) -> "State":
        return serialization.from_state_dict(self, {name: arrays[name] for name in serialization.to_state_dict(self)})


def build_optimiser(config: Optimiser, steps: int) -> optax.GradientTransformation:
    rate: optax.ScalarOrSchedule = config.learning_rate
    if config.schedule == "cosine":
        warmup = min(30, steps // 10)
        rate = optax.warmup_cosine_decay_schedule(rate / (warmup + 1), config.learning_rate, warmup, steps)  # type: ignore[operator]
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, b2=0.99, weight_decay=config.weight_decay))


def build_step(loss: Loss, optimiser: optax.GradientTransformation, devices: Sequence[Any]) -> Callable[..., Any]:
    """`step(state, frozen, batch) -> (state, metrics)`. Each array of the batch has a leading axis of devices."""

    def step(state: State, frozen: Any, batch: Any) -> tuple[State, dict[str, Array]]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        (total, parts), gradients = jax.value_and_grad(loss, has_aux=True)(state.params, frozen, batch, key)
        metrics, gradients = jax.lax.pmean(({"loss": total, **parts}, gradients), "devices")
        updates, moments = optimiser.update(gradients, state.optimiser, state.params)
        state = state.replace(params=optax.apply_updates(state.params, updates), optimiser=moments, step=state.step + 1)
        return state, metrics | {"gradient_norm": optax.tree.norm(gradients)}

    return jax.pmap(step, "devices", in_axes=(None, None, 0), out_axes=None, devices=devices)
