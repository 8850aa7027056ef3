"""Pictures a second through each encoder, beside PyTorch transformers in eager mode and, on a CPU, ONNX Runtime.

All sides have the same weights, pixels and precision. They are warmed up, and then take turns. The weights are random,
at the default models' sizes, so nothing is downloaded. ONNX Runtime is left out without: pip install onnx onnxruntime
"""

import argparse
import importlib.util
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU

import jax
import numpy as np
import torch
from measuring import report
from transformers import Dinov2Config, Dinov2Model, SiglipConfig, SiglipModel

from ecdm_jax.encoders.opening import open_encoder
from ecdm_jax.runtime.storage import cached

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = {"float32": 1e-3, "bfloat16": 0.1}  # of the relative difference between the two sides' outputs
PREPROCESSING = {"resample": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
MODELS = {
    "siglip2-base": (SiglipModel, SiglipConfig(text_config={"num_hidden_layers": 1})),
    "dinov2-small": (Dinov2Model, Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)),
}


def random_model(name: str) -> Path:
    def write(folder: Path) -> None:
        torch.manual_seed(0)
        kind, config = MODELS[name]
        kind(config).save_pretrained(folder)
        (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING))

    return cached("benchmarks", f"random-{name}", write)


def tower_of(name: str, precision: str) -> Any:
    model: Any = MODELS[name][0].from_pretrained(random_model(name), dtype=getattr(torch, precision))
    return (model.vision_model if isinstance(model, SiglipModel) else model).to(DEVICE)


def onnx_runtime(name: str, example: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Exported for this very shape, with all of its graph optimisations."""
    import onnxruntime

    def values(pixels: np.ndarray) -> np.ndarray:
        return pixels.transpose(0, 3, 1, 2) / np.float32(127.5) - 1

    def export(path: Path) -> None:
        inputs = (torch.from_numpy(values(example)),)
        torch.onnx.export(tower_of(name, "float32"), inputs, str(path), input_names=["pixels"], dynamo=False)

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next side
    session = onnxruntime.InferenceSession(cached("benchmarks", f"{name}-{len(example)}.onnx", export), options)
    return lambda pixels: session.run(None, {"pixels": values(pixels)})[1]


def pytorch(name: str, precision: str) -> Callable[[np.ndarray], np.ndarray]:
    tower = tower_of(name, precision)

    @torch.inference_mode()
    def embed(pixels: np.ndarray) -> np.ndarray:
        values = torch.from_numpy(pixels).to(DEVICE).permute(0, 3, 1, 2) / 127.5 - 1
        return tower(values.to(getattr(torch, precision))).pooler_output.float().cpu().numpy()

    return embed


def compare(name: str, precision: str, turns: int) -> None:
    encoder = open_encoder(str(random_model(name)), precision=precision)
    sides = {"ours": lambda pixels: np.asarray(encoder(pixels))[:, 0], "eager": pytorch(name, precision)}
    pixels = np.random.default_rng(0).integers(
        256, size=(encoder.batch_size, encoder.side, encoder.side, 3), dtype="u1"
    )
    if (DEVICE, precision) == ("cpu", "float32") and importlib.util.find_spec("onnxruntime"):
        sides["onnx_runtime"] = onnx_runtime(name, pixels)
    ours, *others = (embed(pixels) for embed in sides.values())
    if not (gap := max(np.linalg.norm(ours - x) / np.linalg.norm(x) for x in others)) < TOLERANCE[precision]:
        raise SystemExit(f"{name}: the sides differ by {gap:.2g}")

    def timed(embed: Callable[[np.ndarray], np.ndarray]) -> float:
        start = time.perf_counter()
        embed(pixels)
        return time.perf_counter() - start

    seconds = np.median([[timed(embed) for embed in sides.values()] for _ in range(turns)], axis=0)
    report(
        name,
        device=jax.devices()[0].device_kind,
        precision=precision,
        batch=len(pixels),
        pictures_a_second=dict(zip(sides, len(pixels) / seconds, strict=True)),
        speed_up=seconds[1:].min() / seconds[0],
        relative_difference=gap,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--precisions", nargs="+", default=list(TOLERANCE))
    arguments = parser.parse_args()
    for model in MODELS:
        for dtype in arguments.precisions:
            compare(model, dtype, arguments.turns)
