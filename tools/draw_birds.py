"""Draw the pictures that the README and the tutorial read, and label some: python tools/draw_birds.py"""

import csv
from pathlib import Path

import numpy as np

from ecdm_jax.data.datasets import sketchbirds

SPECIES, COUNT, LABELLED, SIDE = ("Ember Finch", "Royal Jay"), 12, 8, 160

rng, rows = np.random.default_rng(0), [["image", "a red head", "a blue wing"]]
for species in SPECIES:
    folder = Path("examples/birds") / species.lower().replace(" ", "-")
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(COUNT):
        bird, path = sketchbirds.sample_bird(species, rng), folder / f"{index:02}.jpg"
        sketchbirds.draw(bird, rng, SIDE).save(path, quality=90)
        if index < LABELLED:
            rows.append([path.relative_to("examples"), int(bird["crown"] == "red"), int(bird["wing"] == "blue")])
with Path("examples/bird-labels.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows(rows)
