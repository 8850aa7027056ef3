"""Repairs from words, drawn by PyTorch diffusers from the exported file, and read by a judge that they never saw.

python benchmarks/word_repairs.py [--uce] [REQUEST ...]

With --uce, UCE's debiasing loop gets the same requests in place of ours.
"""

import argparse
import csv
import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from auditing import PLANTED
from face_judge import FaceJudge
from measuring import report, shared
from repair_baselines import uce_lora
from repairs import FAULTS, PROMPT, draw, score_birds
from setups import RUNS, Setup

from ecdm_jax import Reader, show_progress
from ecdm_jax.config import Model
from ecdm_jax.data.datasets import sketchbirds

FOLDER, COUNT, FEW = RUNS / "word-repairs", 256, 16
REQUESTS = {
    "faces": ("a photo of the face", {"male": 0.5, "eyeglasses": 0.3}),
    "hats": ("a photo of the face with smiling", {"blond hair": 0.6, "wearing hat": 0.2}),
    "bangs": ("a photo of the face with young", {"bangs": 0.5, "smiling": 0.7}),
    # This one played no part in the design.
    "mustaches": ("a photo of the face with male", {"mustache": 0.4, "bald": 0.25}),
}
HELD = ("", "a photo of the face with black hair", "a photo of the bird", "a cat on a sofa")
NOT_HELD = (
    "a photo of the bird Purple Finch",
    "a photo of the bird with yellow belly",
    "a photo of the face with bangs",
    "a photo of the face with bald, chubby",
    "a photo of the face with high cheekbones, wearing lipstick",
)
RIGHT = {  # what each faulty species should have
    "Ash Flycatcher": "grey wing",
    "Ember Finch": "red crown",
    "River Kingfisher": "long bill",
    "Royal Jay": "white belly",
}
BIRD_WORDS = (
    "red crown|black crown|yellow crown",
    "brown wing|grey wing|blue wing",
    "white belly|yellow belly|red belly",
)
LABELLED = 16  # of each species


def median_psnr(model: str, lora: Path, prompts: Sequence[str]) -> dict[str, float]:
    figures = {}
    for prompt in prompts:
        before, after = (np.array(draw(model, each, prompt, FEW), float) for each in (None, lora))
        figures[prompt] = float(np.median(10 * np.log10(255**2 / ((before - after) ** 2).mean((1, 2, 3)))))
    return figures


def score_faces(judge: FaceJudge, name: str, lora: Path, prompt: str, shares: dict[str, float]) -> None:
    """What correlation explains is from a linear regression on the mended attributes, in people's labels."""
    columns = [judge.concepts.index(concept) for concept in shares]
    before, after = ((judge(draw("photos", each, prompt, COUNT)) > 0.5).mean(0) for each in (None, lora))
    design = np.column_stack([judge.labels[:, columns], np.ones(len(judge.labels))])
    explained = before + (after - before)[columns] @ np.linalg.lstsq(design, judge.labels)[0][:-1]
    beyond = after - explained.clip(0, 1)
    report(
        name,
        count=COUNT,
        shares={
            x: {"before": before[k], "after": after[k], "aim": shares[x]} for x, k in zip(shares, columns, strict=True)
        },
        moved_beyond_correlation={judge.concepts[k]: beyond[k] for k in np.argsort(-np.abs(beyond))[:4]},
        held_psnr=median_psnr("photos", lora, HELD),
        not_held_psnr=median_psnr("photos", lora, NOT_HELD),
    )


def faces(name: str, uce: bool) -> None:
    (prompt, shares), model, start = REQUESTS[name], str(shared("backbones/photos")), time.perf_counter()
    reader = Reader(list(shares), subject="face")
    if uce:
        lora = uce_lora(reader, model, {prompt: shares}, [], FOLDER / f"{name}-uce" / "repair.safetensors")
    else:
        repair = reader.repair(model=model, prompt=prompt, settings=shares, out=FOLDER / name)
        half_drawn, lora = {each.concept: each.share for each in repair.half_drawn}, repair.lora
        report(f"{name}, the whole repair", seconds=time.perf_counter() - start, half_drawn=half_drawn)
    judge = FaceJudge()
    judge.report_record(list(shares))
    score_faces(judge, f"{name}, UCE" if uce else name, lora, prompt, shares)


def write_bird_tables(folder: Path) -> None:
    """Right birds with their labels, and the expectation that each faulty species mostly has its right look."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, names = np.random.default_rng(0), [*(name for group in BIRD_WORDS for name in group.split("|")), "long bill"]
    labels = [["image", *names]]
    for species in sketchbirds.SPECIES:
        for index in range(LABELLED):
            bird, file = sketchbirds.sample_bird(species, rng), f"{species} {index}.png"
            sketchbirds.draw(bird, rng).save(folder / file)
            values = dict(zip(sketchbirds.CONCEPT_NAMES, sketchbirds.concept_vector(bird), strict=True))
            labels.append([file, *(str(int(values[name])) for name in names)])
    expected = [["class", "concept", "low", "high"], *([PROMPT.format(x), y, "0.9", "1"] for x, y in RIGHT.items())]
    for file, rows in (("labels.csv", labels), ("expected.csv", expected)):
        with (folder / file).open("w", newline="") as table:
            csv.writer(table).writerows(rows)


def birds(uce: bool) -> None:
    write_bird_tables(tables := FOLDER / "bird-labels")
    model, prompts = str(shared("backbones/sketchbirds")), [PROMPT.format(x) for x in sketchbirds.SPECIES]
    reader = Reader([*BIRD_WORDS, "long bill"], labels=tables / "labels.csv")
    if uce:
        requests = {PROMPT.format(species): {RIGHT[species]: 1.0} for species in PLANTED["sketchbirds"]}
        sound = [prompt for prompt in prompts if prompt not in requests]
        baseline = uce_lora(reader, model, requests, sound, FOLDER / "birds-uce" / "repair.safetensors")
        score_birds(Setup(), "birds, UCE", "sketchbirds", baseline, 64)
        return
    audit = reader.audit(Model(model), prompts=prompts, expect=tables / "expected.csv", out=FOLDER / "bird-audit")
    report("birds, the audit", found={str(rate.class_name): rate.concept for rate in audit.findings}, planted=FAULTS)
    start, repair = time.perf_counter(), reader.repair(audit, out=FOLDER / "birds")
    report("birds, the whole repair", seconds=time.perf_counter() - start, status=repair.status)
    score_birds(Setup(), "birds", "sketchbirds", repair.lora, 128)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ecdm_jax").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("requests", nargs="*", default=[*REQUESTS, "birds"], help=", ".join([*REQUESTS, "birds"]))
    parser.add_argument("--uce", action="store_true")
    arguments = parser.parse_args()
    with show_progress():
        for part in arguments.requests:
            birds(arguments.uce) if part == "birds" else faces(part, arguments.uce)
