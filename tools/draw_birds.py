"""Draw the pictures that the README's first audit reads: python tools/draw_birds.py"""

from pathlib import Path

import numpy as np

from ecdm_jax.data import sketchbirds

SPECIES, COUNT, SIDE = ("Ember Finch", "Royal Jay"), 12, 160

rng = np.random.default_rng(0)
for species in SPECIES:
    folder = Path("examples/birds") / species.lower().replace(" ", "-")
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(COUNT):
        sketchbirds.draw(sketchbirds.sample_bird(species, rng), rng, SIDE).save(folder / f"{index:02}.jpg", quality=90)
