"""What each departure from the paper's training buys, on Sketchbirds, by undoing one at a time."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from mapping import model_errors
from measuring import report
from setups import RUNS, Setup

from ecdm_jax import ECDM
from ecdm_jax.config import Config, Inference
from ecdm_jax.config.ecdm import PAPER_METHOD
from ecdm_jax.data.datasets.latents import content_digests
from ecdm_jax.energy.features import EnergyFeatures
from ecdm_jax.energy.mapping import mapping_loss
from ecdm_jax.evaluation.jobs import mean_auroc, reading_row
from ecdm_jax.readers.energy import encode_and_screen
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.training.ecdm import Batch, ECDMRecipe, total_loss
from ecdm_jax.training.loop import optimise

STEPS, IMAGES = 200, 64
CONCEPT_SIDE = ("concept_network", "label_noise", "weighted_error")
MAPPING_SIDE = ("negatives", "mapping_network", "use_groups")


def labels_only(params: Any, frozen: Any, batch: Batch, key: jax.Array) -> tuple[jax.Array, dict]:
    """The mapping energy needs no UNet, so its variants are trained alone."""
    rows = batch.labels
    return mapping_loss(frozen.model.replace(params=params), rows.classes, rows.labels, rows.keys(key)), {}


def trained_variant(setup: Setup, name: str, config: Config, loss: Any) -> LoadedRun:
    """A run with no reader."""
    recipe, base = ECDMRecipe(config, setup.data), setup.trained.run
    run = Run(RUNS / "departures" / name.replace(" ", "-"), recipe.config, base.vocabulary, base.backbone, base.data)
    if config.steps not in run.steps:
        run.write()
        optimise(run, replace(recipe.problem(recipe.inputs(content_digests(setup.data))), loss=loss))
    return LoadedRun(run.folder)


def concept_scores(setup: Setup, trained: LoadedRun) -> dict[str, float]:
    rows, generator = setup.data.rows("test")[:IMAGES], trained.generator
    asked, sampler = setup.data.labels_of(rows), generator.sampler(trained.sampling(), seed=0)
    seen = setup.judge.concepts(sampler.pictures(generator.latents_with(sampler, asked.values, np.arange(IMAGES))))
    row = reading_row("", seen, asked, setup.data.usual(setup.data.classes[rows]))
    latents, _ = encode_and_screen(trained.backbone, generator.size, setup.images(rows))
    slopes = EnergyFeatures(trained.model, generator.diffusion, setup.trained.fitted.grid, 8).slopes(latents)
    return {key: row[key] for key in ("accuracy", "atypical_accuracy")} | {
        "slope_auroc": mean_auroc(slopes.mean(-1), asked)
    }


def main() -> None:
    setup = Setup()
    config = setup.config

    def changed(base: Config = config, **changes: Any) -> Config:
        return replace(base, method=replace(base.method, **changes))

    def undone(field: str) -> Config:
        return config if field == "nothing" else changed(**{field: getattr(PAPER_METHOD, field)})

    small = replace(config, mapping_batch_size=4)
    variants = {f"undoing {field}": undone(field) for field in ("nothing", *MAPPING_SIDE)} | {
        "importance sampling": changed(negatives="importance"),
        "4 rows a step": small,
        "4 rows a step and seeing w": changed(small, mapping_input="context", concept_network="plain"),
    }
    for name, variant in variants.items():
        report(
            f"mapping energy, {name}",
            **model_errors(ECDM(trained_variant(setup, f"mapping {name}", variant, labels_only))),
        )
    descent = LoadedRun(setup.trained.run.folder)
    descent.config = replace(descent.config, inference=Inference(concepts="descent"))
    report("the demo run, by the descent of Eq. 11", **model_errors(ECDM(descent)))

    for field in ("nothing", *CONCEPT_SIDE):
        trained = trained_variant(setup, f"concept {field}", replace(undone(field), steps=STEPS), total_loss)
        report(f"concept energy, undoing {field}", **concept_scores(setup, trained))
    paper = replace(config.with_paper_preset(), steps=4 * STEPS, sampling=config.sampling)  # the same number of images
    trained = trained_variant(setup, "paper", paper, total_loss)
    report("--preset paper, with our sampler settings", **concept_scores(setup, trained), **model_errors(ECDM(trained)))


if __name__ == "__main__":
    main()
