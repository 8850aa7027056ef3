"""The paper's Figs. 3 to 5, for its own species, from a CUB run.

python examples/paper_figures.py runs/cub outputs/figures
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ecdm_jax import ECDM
from ecdm_jax.report import figures
from ecdm_jax.runtime.outputs import save_image

# The concepts that each figure names, in CUB's wording.
DEBUGGED = {
    "Great Crested Flycatcher": "grey breast color, yellow belly color, rounded wing shape, brown upperparts color, "
    "all-purpose bill shape, black eye color",
    "Olive sided Flycatcher": "brown wing color, grey wing color, solid tail pattern, perching-like shape, "
    "grey crown color, blue belly color",
}
CORRECTED = {"Black billed Cuckoo": "grey crown color, grey upperparts color, white breast color, perching-like shape"}
IMPUTED = {
    "Vermilion Flycatcher": "black bill color, grey forehead color",
    "Black billed Cuckoo": "white breast color, white throat color",
}

run, out = sys.argv[1:]
model = ECDM.load(run)
for number, figure in enumerate((DEBUGGED, CORRECTED, IMPUTED), 3):
    lacking = {name for names in figure.values() for name in names.split(", ")} - set(model.concept_names)
    if lacking:
        print(f"Fig. {number} names what the {len(model.concept_names)} concepts lack: {', '.join(sorted(lacking))}.")

drawn = {species: model.debug(class_name=species, count=1)[0] for species in DEBUGGED | CORRECTED | IMPUTED}


def narrowed(species: str) -> object:
    """With just the concepts that the paper shows."""
    reading, shown = drawn[species], DEBUGGED[species].split(", ")
    return replace(reading, concepts={name: value for name, value in reading.concepts.items() if name in shown})


width, height = next(iter(drawn.values())).image.size
top = np.repeat(np.arange(height) < height // 2, width).reshape(height, width)
corrected = [*DEBUGGED, *CORRECTED]
pictures = {
    3: figures.readings([narrowed(species) for species in DEBUGGED]),
    4: figures.edits(model.intervene([drawn[species].image for species in corrected], corrected)),
    5: figures.imputed([model.impute(drawn[y].image, Image.fromarray(top), y)[0] for y in IMPUTED], top),
}
for number, picture in pictures.items():
    print(f"Fig. {number} is in {save_image(picture, Path(out, f'figure-{number}.png'))}.")
