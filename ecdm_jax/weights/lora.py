"""A LoRA as an argument of a network, so that it can be trained, merged or exported."""

from typing import Any

from flax import traverse_util

# From a layer's path among the Flax parameters, joined by dots, to its two float32 factors: [inputs, rank] and
# [rank, outputs]. A convolution's inputs are its kernel's rows, columns and channels.
LoraParams = dict[str, tuple[Any, Any]]


def with_lora(params: Any, lora: LoraParams) -> Any:
    """`params` with down @ up added to each adapted kernel. Gradients reach both factors, so a LoRA can be trained."""
    flat = traverse_util.flatten_dict(params, sep=".")
    for layer, (down, up) in lora.items():
        kernel = flat[f"{layer}.kernel"]
        flat[f"{layer}.kernel"] = (kernel + (down @ up).reshape(kernel.shape)).astype(kernel.dtype)
    return traverse_util.unflatten_dict(flat, sep=".")
