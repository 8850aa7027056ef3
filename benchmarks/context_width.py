"""Does one learning rate suit a context of any width?

The demo's miniature is given a context as wide as Stable Diffusion's, in a way that leaves its images as they are: the
wide context is a rotation of its own, and its cross-attention rotates it back. Those weights then shrink with the root
of the width, as a real model's do. D_v trains on it. The tokens stay 32, as attention takes a mean over them.
"""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from departures import STEPS, concept_scores
from flax import traverse_util
from measuring import report
from setups import Setup

from ecdm_jax.data.datasets.latents import content_digests
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.training.ecdm import ECDMRecipe
from ecdm_jax.training.loop import optimise


def widened(setup: Setup, widen: np.ndarray) -> ECDMRecipe:
    recipe = ECDMRecipe(dataclasses.replace(setup.config, steps=STEPS), setup.data)
    model, unet, back = recipe.model, recipe.backbone.unet, widen.T
    kernels = {
        path: back @ kernel if path[-3] == "attn2" and path[-2] in ("to_k", "to_v") else kernel
        for path, kernel in traverse_util.flatten_dict(unet.params).items()
        if len(path) > 2
    }
    params = traverse_util.unflatten_dict(traverse_util.flatten_dict(unet.params) | kernels)
    recipe.backbone.unet = unet.replace(params=params)
    constants = model.constants.replace(subject=model.constants.subject @ widen, empty=model.constants.empty @ widen)
    network = model.concept_network.init(jax.random.key(0), model.params["present"][None], constants.subject)["params"]
    recipe.model = model.replace(constants=constants, params=model.params | {"concept_network": network})
    return recipe


def trained(setup: Setup, recipe: ECDMRecipe, folder: Path) -> Any:
    base = setup.trained.run
    (run := Run(folder, recipe.config, base.vocabulary, base.backbone, base.data)).write()
    problem = recipe.problem(recipe.inputs(content_digests(setup.data)))
    optimise(run, problem)
    return run.load_step()["params"]


def measure(setup: Setup, width: int) -> None:
    own = setup.trained.model.constants.subject.shape[1]
    widen = np.linalg.qr(np.random.default_rng(0).normal(size=(width, own)))[0].T.astype(np.float32)
    recipe, back = widened(setup, widen), widen.T
    with tempfile.TemporaryDirectory() as folder:
        params = trained(setup, recipe, Path(folder))
    vectors = setup.data.labels.values[setup.data.rows("test")[:64]]
    drift = np.asarray(recipe.model.replace(params=params).context(vectors) - recipe.model.constants.subject)
    *_, last = layers = sorted(params["concept_network"])
    narrow = {
        name: (x.reshape(*x.shape[:-1], -1, width) @ back).reshape(*x.shape[:-1], -1)
        for name, x in params["concept_network"][last].items()
    }
    params["concept_network"] = {name: narrow if name == last else params["concept_network"][name] for name in layers}
    run = LoadedRun(setup.trained.run.folder)
    run.model = run.model.replace(params=params)
    report(
        f"width {width}",
        drift_of_entries=np.sqrt((drift**2).mean()),
        drift_that_the_unet_sees=np.sqrt(((drift @ back) ** 2).mean()),
        **concept_scores(setup, run),
    )


if __name__ == "__main__":
    birds = Setup()
    for width in (64, 1024, 2464):  # the last has as many outputs as Stable Diffusion 2: 78,848
        measure(birds, width)
