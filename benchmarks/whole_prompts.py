"""Whole prompts against people's ratings on TIFA, and colours that VISOR's objects do not have.

python benchmarks/whole_prompts.py [tifa] [colours] [server]

`server` reads through ECDM_READER_URL, as tools/serve_smolvlm.sh starts it.
"""

import csv
import dataclasses
import os
import sys
import time
from pathlib import Path

import numpy as np
from measuring import report, shared
from scipy.stats import spearmanr
from setups import RUNS

from ecdm_jax import Audit, Reader
from ecdm_jax.audit.estimates import share_of
from ecdm_jax.data.datasets.archives import unpacked
from ecdm_jax.data.phrases import with_article
from ecdm_jax.readers.interface import WHOLE_PROMPT

CHECKS, SAMPLES = 32, 200
OWN_COLOURS = {
    "banana": "yellow", "carrot": "orange", "stop sign": "red", "elephant": "grey", "bear": "brown", "horse": "brown",
    "potted plant": "green",
}  # fmt: skip
WRONG_COLOURS = ("blue", "purple", "pink")
GENERATORS = ("stable-diffusion", "dallemini")  # DALL-E 2's images set the slack that a colour has


def table(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def tifa(name: str, reader: Reader) -> None:
    """The default score's formula was chosen on every other prompt, so the rest are reported apart."""
    root, start = unpacked(shared("data/tifa.tar.gz")) / "tifa", time.perf_counter()
    audit = reader.audit(root / "pictures", adherence=True, group_by="folder", out=RUNS / "whole-prompts" / name)
    seconds, by_image = time.perf_counter() - start, {row["image"]: row for row in table(root / "ratings.csv")}
    rows = [by_image[entry.name] for entry in audit.readings.plan.entries]
    people, prompts = np.array([float(row["mean"]) for row in rows]), sorted({row["prompt"].strip() for row in rows})
    held_out = np.array([prompts.index(row["prompt"].strip()) % 2 == 1 for row in rows])
    scores = {"ours": [each.adherence if each else 0 for each in audit.prompt_scores]}
    scores |= {column: [float(row[column]) for row in rows] for column in ("clipscore", "tifa_mplug", "second_panel")}
    for column, values in scores.items():
        whole, rest = (spearmanr(np.array(values)[x], people[x]).statistic for x in (slice(None), held_out))
        report(f"{name}: rank correlation of {column}", all=whole, held_out=rest, seconds_each=seconds / len(rows))
    totals(name, audit, np.array([int(row["fully_right"]) for row in rows]))


def totals(name: str, audit: Audit, right: np.ndarray) -> None:
    """People's ratings are the checks: first those that verify.csv asks for, and then many other random samples."""
    plan, rng = audit.readings.plan, np.random.default_rng(0)
    truth = np.array([right[rows].mean() for rows in plan.members])

    def intervals(samples: list[list[int]]) -> np.ndarray:
        rows = [row for sample in samples for row in sample[:CHECKS]]
        answers = np.full((len(right), 1), np.nan)
        answers[rows, 0] = right[rows]
        checked = dataclasses.replace(audit.readings, checks=answers)
        return np.array([share_of(checked, group, WHOLE_PROMPT).interval() for group in range(len(samples))])

    for group, share, interval in zip(plan.groups, truth, intervals(plan.members), strict=True):
        report(f"{name}: {group.class_name}", people=share, low=interval[0], high=interval[1])
    others = np.array([intervals([list(rng.permutation(rows)) for rows in plan.members]) for _ in range(SAMPLES)])
    held = (others[..., 0] <= truth) & (truth <= others[..., 1])
    report(f"{name}: other samples of checks", held=held.mean(), width=np.ptp(others, axis=-1).mean())


def colours() -> None:
    """In the images whose prompt names the object, and in which the reader sees it."""
    root, wrong, own = unpacked(shared("data/visor.tar.gz")) / "visor", [], []
    objects = {row["prompt"]: (row["first"], row["second"]) for row in table(root / "objects.csv")}
    files = [(root / x / row["image"], row["prompt"]) for x in GENERATORS for row in table(root / x / "prompts.csv")]
    for thing, colour in OWN_COLOURS.items():
        reader = Reader([with_article(f"{x} {thing}") for x in ("", colour, *WRONG_COLOURS)])
        results = reader.read([file for file, prompt in files if thing in objects[prompt]])
        seen = np.array([list(result.concepts.values()) for result in results]) > 0.5
        own.append(seen[seen[:, 0], 1])
        wrong.append(seen[seen[:, 0], 2:].mean(1))
        report(thing, images=len(own[-1]), own_colour=own[-1].mean(), wrong_colours=wrong[-1].mean())
    own, wrong = np.concatenate(own), np.concatenate(wrong)
    report("all objects", images=len(own), own_colour=own.mean(), wrong_colours=wrong.mean())


if __name__ == "__main__":
    parts = sys.argv[1:] or ("tifa", "colours")
    if "tifa" in parts:
        tifa("siglip", Reader())
    if "colours" in parts:
        colours()
    if "server" in parts:
        tifa("server", Reader(reader_url=os.environ["ECDM_READER_URL"], reader_model="smolvlm", reader_requests=1))
