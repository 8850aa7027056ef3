"""One of diffusers' Flax networks, described by its options, so that naming it imports nothing."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
from flax.core import unfreeze

from ecdm_jax.errors import InputError
from ecdm_jax.weights.files import read_config

# diffusers' training scripts save these beside the averaged weights.
EMA_OPTIONS = ("decay", "inv_gamma", "min_decay", "optimization_step", "power", "update_after_step", "use_ema_warmup")


@dataclasses.dataclass(frozen=True)
class Options:
    """What becomes of each option in a config.json. One that is in none of the three is refused."""

    passed: dict[str, Any]  # to the Flax class, with Stable Diffusion 1's value as the default
    fixed: Mapping[str, tuple[Any, ...]]  # the values that the Flax class implements
    inert: tuple[str, ...]  # without effect here, given the others


@dataclasses.dataclass(frozen=True)
class FlaxNetwork:
    class_name: str
    options: tuple[tuple[str, Any], ...]
    dtype: Any

    @classmethod
    def read(cls, class_name: str, path: Path, known: Options, dtype: Any) -> "FlaxNetwork":
        config = read_config(path, known.fixed)
        if unknown := {name for name in config if name[0] != "_"} - {
            *known.passed,
            *known.fixed,
            *known.inert,
            *EMA_OPTIONS,
        }:
            raise InputError(f"{path} sets {min(unknown)}, which is not implemented.")
        values = known.passed | {name: config[name] for name in known.passed if config.get(name) is not None}
        return cls(class_name, tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in values.items()), dtype)

    def __getitem__(self, option: str) -> Any:
        return dict(self.options)[option]

    def replace(self, **changes: Any) -> "FlaxNetwork":
        return dataclasses.replace(self, options=tuple((dict(self.options) | changes).items()))

    def module(self) -> Any:
        from ecdm_jax.backbone import flax_classes

        return getattr(flax_classes, self.class_name)(**dict(self.options), dtype=self.dtype)

    def apply(self, params: Any, intercept: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call the network with some layers swapped. float32 means float32 on a GPU too, and not TF32."""
        exact = jax.default_matmul_precision("highest") if self.dtype == "float32" else contextlib.nullcontext()
        with exact, nn.intercept_methods(intercept):
            return self.module().apply({"params": params}, *args, **kwargs)

    def parameter_shapes(self) -> Any:
        return _parameter_shapes(self)


@functools.cache
def _parameter_shapes(network: FlaxNetwork) -> Any:
    """No size depends on `sample_size`, so a small one is traced."""
    small = network.replace(sample_size=2 ** len(network["block_out_channels"])).module()
    shapes = unfreeze(jax.eval_shape(small.init_weights, jax.random.key(0)))
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, network.dtype), shapes)
