"""Train, then run each job, at Stable Diffusion 2.1's size with 112 concepts and random weights.

Each job has a process of its own, so that its peak memory is its own. Name jobs to run only those; train comes first.
"""

import argparse
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
from measuring import in_own_process, report
from PIL import Image

JOBS = ("train", "generate", "interpret", "intervene", "impute", "null-text")
CONCEPTS, IMAGES = 112, 24


def write_data(folder: Path) -> None:
    rng, rows = np.random.default_rng(0), [",".join(["image", "class", *(f"trait {k}" for k in range(CONCEPTS))])]
    folder.mkdir()
    for index in range(IMAGES):
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(folder / f"{index}.png")
        rows.append(",".join([f"{index}.png", ("bird", "jay")[index % 2], *map(str, rng.integers(2, size=CONCEPTS))]))
    (folder / "labels.csv").write_text("\n".join(rows))


def measure(job: str, arguments: argparse.Namespace, backbone: str) -> dict[str, Any]:
    import jax

    from ecdm_jax import ECDM, train
    from ecdm_jax.config import Calibration, Config, Folder, Sampling
    from ecdm_jax.runtime.storage import cached
    from ecdm_jax.training.trial import peak_memory_gb

    side, count, folder = arguments.size, arguments.count, Path(f"runs/benchmarks/real-size-{arguments.size}")
    data = Folder(path=str(cached("benchmarks", "noise", write_data)), image_size=side)
    if job == "train":
        shutil.rmtree(folder, ignore_errors=True)
        reading, sampling = Calibration(arguments.timesteps, 4, 1, 1), Sampling(arguments.steps, sampler="ddim")
        run = train(Config(data, 3, min(count, 4), backbone=backbone, calibration=reading, sampling=sampling), folder)
        figures = {"trainable": sum(x.size for x in jax.tree.leaves(run.load_step()["params"]))}
    else:
        model, images = (
            ECDM.load(folder),
            [Image.open(Path(data.path, f"{i}.png")).resize((side, side)) for i in range(count)],
        )
        mask = Image.fromarray(np.tri(side, dtype=bool))
        work = {
            "generate": lambda: model.generate("bird", count=count),
            "interpret": lambda: model.interpret(images),
            "intervene": lambda: model.intervene(images, settings={"trait 0": 1}, strength=1),
            "impute": lambda: model.impute(images, mask, "bird"),
            "null-text": lambda: model.interpret(images, "bird", model=backbone, method="matching", null_text_steps=1),
        }[job]
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            results = work()
            seconds.append(time.perf_counter() - start)
        if not np.isfinite([list(result.concepts.values()) for result in results]).all():
            raise SystemExit(f"{job} gave values that are not finite")
        figures = {"first_call_seconds": seconds[0], "warm_seconds_an_image": seconds[1] / count}
    return {"device": jax.devices()[0].device_kind, **figures, "peak_gb": peak_memory_gb()}


def write_backbone() -> str:
    from random_models import random_model

    return random_model("sd2")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
    for flag, default in {"--size": 512, "--count": 8, "--steps": 50, "--timesteps": 8}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments, backbone = parser.parse_args(), in_own_process(write_backbone)
    for job in arguments.jobs:
        report(job, **in_own_process(measure, job, arguments, backbone))
