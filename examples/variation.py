"""Variation within a class (the paper's Fig. 7): two images from one prompt get different readings.

python examples/variation.py runs/demo outputs/variation.png
"""

import sys
from itertools import combinations
from pathlib import Path

from ecdm_jax import ECDM
from ecdm_jax.report import figures
from ecdm_jax.runtime.outputs import save_image

run, out = sys.argv[1:]
model = ECDM.load(run)
readings = model.interpret(class_name=model.class_names[0], count=8)


def differing(pair: tuple) -> list[str]:
    first, second = pair
    return [name for name in model.concept_names if abs(first.concepts[name] - second.concepts[name]) > 0.5]


pair = max(combinations(readings, 2), key=lambda pair: len(differing(pair)))
for name in differing(pair):
    print(f"{name}: {pair[0].concepts[name]:.2f} in one image, {pair[1].concepts[name]:.2f} in the other")
print(f"The figure is in {save_image(figures.readings(pair), Path(out))}.")
