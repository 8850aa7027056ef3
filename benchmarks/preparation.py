"""Time and peak memory of preparing a folder of 3,000 and of 30,000 images, each in a fresh process and cache."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from worlds import report

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Folder
from ecdm_jax.data import sketchbirds
from ecdm_jax.data.latents import cached_latents, content_digests
from ecdm_jax.data.sources import load_catalogue


def write_folder(folder: Path, count: int) -> None:
    rng, rows = np.random.default_rng(0), [",".join(["image", *sketchbirds.TRAITS])]
    for index in range(count):
        bird = sketchbirds.any_bird(rng)
        sketchbirds.draw(bird, rng).save(folder / f"{index}.jpg")
        rows.append(",".join([f"{index}.jpg", *bird.values()]))
    (folder / "labels.csv").write_text("\n".join(rows))


def prepare(folder: str) -> dict[str, float]:
    os.environ["ECDM_CACHE"] = f"{folder}/.cache"
    start, backbone, encoded = time.perf_counter(), Backbone("builtin:sketchbirds"), []

    def encode(pixels: np.ndarray) -> np.ndarray:
        encoded.append(len(pixels))
        return backbone.encode(pixels)

    data, size = load_catalogue(Folder(path=folder)), backbone.image_size()
    cached_latents(data, content_digests(data), size, encode, backbone.encoder_key, backbone.batch_size(size))
    # The kernel's own high-water mark: ru_maxrss would inherit the parent's.
    status = Path("/proc/self/status").read_text()
    peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
    return {"seconds": time.perf_counter() - start, "peak_mb": peak, "encoded": sum(encoded)}


if __name__ == "__main__":
    for count in (3_000, 30_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_folder(Path(scratch), count)
            for start in ("first start", "second start"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    report(start, images=count, **pool.submit(prepare, scratch).result())
