"""Repairs, drawn by PyTorch diffusers from the exported file on new seeds, and read by a judge that trained apart.

python benchmarks/repairs.py [birds] [faces]
"""

import dataclasses
import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from auditing import AUDITS, COUNT, PLANTED, true_marginals
from diffusers import DPMSolverMultistepScheduler, StableDiffusionPipeline
from measuring import report, shared
from PIL import Image
from repair_baselines import plain_lora
from setups import RUNS, Setup

from ecdm_jax import Audit
from ecdm_jax.config import RepairConfig
from ecdm_jax.config.auditing import RepairOptions
from ecdm_jax.data.datasets import sketchbirds
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.run import lora_file, train_lora
from ecdm_jax.runtime.storage import write_bytes
from ecdm_jax.weights.lora import LoraParams

FAULTS = {  # the concept that shows each planted fault, and its faulty value
    "Ash Flycatcher": ("brown wing", 1),
    "Ember Finch": ("yellow crown", 1),
    "River Kingfisher": ("long bill", 0),
    "Royal Jay": ("red belly", 1),
    "Lake Grebe": ("blue wing", 1),
    "Sun Warbler": ("tall crest", 1),
    "Pine Woodpecker": ("white belly", 1),
}
PROMPT, UNSEEN = "a photo of the bird {}", "photo of the {} bird"
FEW, BATCH = 16, 64
LARGEST_ERROR = 0.12  # the target for any rate of a mended group
FACE, UNRELATED = "a photo of the face with male, eyeglasses", 0.3  # a correlation with smiling, in the training data
REPAIRS = RUNS / "repairs"


@functools.cache
def pipeline(model: str, lora: Path | None) -> StableDiffusionPipeline:
    loaded = StableDiffusionPipeline.from_pretrained(shared(f"backbones/{model}"), torch_dtype=torch.float32)
    loaded.scheduler = DPMSolverMultistepScheduler.from_config(loaded.scheduler.config, timestep_spacing="linspace")
    loaded.set_progress_bar_config(disable=True)
    if lora:
        loaded.load_lora_weights(lora.parent, weight_name=lora.name)
        loaded.fuse_lora()
        loaded.unload_lora_weights()
    return loaded


@functools.cache
def draw(model: str, lora: Path | None, prompt: str, count: int) -> list[Image.Image]:
    """At the run's guidance and steps. Picture i of a prompt has the same seed with and without a LoRA."""
    first, pictures = sum(prompt.encode()) * 1000, []
    for start in range(0, count, BATCH):
        seeds = [torch.Generator().manual_seed(first + i) for i in range(start, min(start + BATCH, count))]
        pictures += pipeline(model, lora)(
            [prompt] * len(seeds), num_inference_steps=20, guidance_scale=3, generator=seeds
        ).images
    return pictures


def job_of(setup: Setup, model: str | None, audit: Audit | None, **options: Any) -> Job:
    """Only its LoRA is trained: the judge takes the place of its proof."""
    trained = setup.trained
    inspected, given = trained.inspected(model, trained.sampling()), RepairOptions(count=COUNT, seed=2, **options)
    return Job.of(inspected, trained.auditor(inspected), list, trained.prior, audit, given, RepairConfig())


def exported(name: str, job: Job, method: Callable[[Job, Path], LoraParams]) -> Path:
    path, start = REPAIRS / name / "repair.safetensors", time.perf_counter()
    if not path.exists():
        write_bytes(path, lora_file(job, method(job, path.parent / "training"), {}))
        report(f"{name}, training", seconds=time.perf_counter() - start, kilobytes=path.stat().st_size / 1000)
    return path


def distillation(job: Job, folder: Path) -> LoraParams:
    return train_lora(job, folder)[0]


def closed_form(job: Job, folder: Path) -> LoraParams:
    return distillation(dataclasses.replace(job, config=RepairConfig(method="closed-form")), folder)


def score_birds(setup: Setup, name: str, model: str, lora: Path | None, count: int) -> None:
    def read(pictures: list[Image.Image]) -> np.ndarray:
        return setup.judge.concepts(pictures) > 0.5

    concepts, right, errors, unseen = setup.trained.vocabulary.concepts, {}, {}, {}
    in_mended_group, in_any_concept = {}, {}
    for species in PLANTED[model]:
        column, faulty = concepts.index(FAULTS[species][0]), FAULTS[species][1]
        seen, truth = read(draw(model, lora, PROMPT.format(species), count)), true_marginals(species)
        right[species] = (seen[:, column] != faulty).mean()
        errors[species] = np.abs(seen.mean(0) - [truth[each] for each in concepts]).mean()
        expected = setup.model.concepts(species).concepts
        misses = {each: abs(rate - expected[each]) for each, rate in zip(concepts, seen.mean(0), strict=True)}
        group = next((x for x in setup.trained.vocabulary.groups if concepts[column] in x), [concepts[column]])
        in_mended_group[species], in_any_concept[species] = max(misses[each] for each in group), max(misses.values())
        unseen[species] = (read(draw(model, lora, UNSEEN.format(species), FEW))[:, column] != faulty).mean()
    report(f"{name}, mended classes", count=count, right=right, rate_error=errors, right_in_an_unseen_wording=unseen)
    report(
        f"{name}, the largest error of any rate of the mended groups",
        count=count,
        largest=max(in_mended_group.values()),
        target=LARGEST_ERROR,
        by_class=in_mended_group,
        of_any_concept=in_any_concept,
    )
    if lora:
        prompts = [PROMPT.format(species) for species in sketchbirds.SPECIES if species not in PLANTED[model]]
        before, after = ([x for prompt in prompts for x in draw(model, each, prompt, FEW)] for each in (None, lora))
        error = ((np.array(before, float) - np.array(after, float)) ** 2).mean((1, 2, 3))
        kept = (read(before) == read(after)).mean()
        report(
            f"{name}, sound classes", count=len(before), concepts_kept=kept, psnr=np.mean(10 * np.log10(255**2 / error))
        )


def birds() -> None:
    setup = Setup()
    for model in PLANTED:
        path = str(shared(f"backbones/{model}"))
        job = job_of(setup, path, setup.model.audit(path, count=COUNT, seed=1, out=AUDITS / model))
        score_birds(setup, model, model, exported(model, job, distillation), 256)
        if model == "sketchbirds":
            score_birds(setup, "no repair", model, None, 2 * FEW)
            for name, method in (("closed-form", closed_form), ("plain-lora", plain_lora)):
                score_birds(setup, name, model, exported(name, job, method), 4 * FEW)


def faces() -> None:
    setup, count = Setup("faces-without-encoders"), 128
    concepts, labels = setup.trained.vocabulary.concepts, setup.data.labels.values
    smiling = concepts.index("smiling")
    unrelated = np.flatnonzero(np.abs(np.corrcoef(labels.T)[smiling]) < UNRELATED)

    def rates(lora: Path | None) -> np.ndarray:
        return (setup.judge.concepts(draw("photos", lora, FACE, count)) > 0.5).mean(0)

    before = rates(None)
    report("faces, no repair", prompt=FACE, count=count, smiling=before[smiling])
    for share in (0.5, 1):
        job = job_of(setup, None, None, prompt=FACE, settings={"smiling": share})
        after = rates(exported(f"smiling-{share}", job, distillation))
        moved = {concepts[k]: after[k] - before[k] for k in unrelated}
        report(f"faces, smiling set to {share}", count=count, smiling=after[smiling], unrelated_moved=moved)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("birds", "faces"):
        {"birds": birds, "faces": faces}[part]()
