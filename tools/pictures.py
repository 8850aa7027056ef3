"""Draw the README's pictures from the demo run: python tools/pictures.py runs/demo"""

import sys
from pathlib import Path

import numpy as np

from ecdm_jax import ECDM
from ecdm_jax.data import sketchbirds
from ecdm_jax.images import read_mask
from ecdm_jax.report import figures

folder, model, rng = Path("docs/pictures"), ECDM.load(sys.argv[1]), np.random.default_rng(0)
birds = [sketchbirds.draw(sketchbirds.sample_bird(species, rng), rng) for species in sketchbirds.SPECIES]
audit, mask = model.audit(count=16), folder / "top-half.png"
faulty = [next(s for s in audit.samples if s.class_name == name) for name in sketchbirds.SPECIES]
pictures = {
    "generate": figures.generated(model.generate("Ember Finch", count=8)),
    "debug": figures.readings(faulty[:4]),
    "intervene": figures.edits(
        model.intervene([s.image for s in faulty if s.wrong], [s.class_name for s in faulty if s.wrong])
    ),
    "sweep": figures.edits(model.intervene(birds[0], sweep="blue wing"), "blue wing"),
    "impute": figures.imputed(model.impute(birds, mask), read_mask(mask)),
    "audit": figures.audit(audit),
}
for name, picture in pictures.items():
    picture.save(folder / f"{name}.png", optimize=True)
