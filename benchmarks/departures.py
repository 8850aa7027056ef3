"""What each departure from the paper's training buys, on Sketchbirds, by undoing one at a time."""

import dataclasses
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from interpretation import mean_auroc
from mapping import errors
from worlds import RUNS, World, matrix, report

from ecdm_jax import ECDM
from ecdm_jax.batching import in_batches
from ecdm_jax.config import PAPER_METHOD, Config, Inference
from ecdm_jax.data.latents import cached_latents, content_digests
from ecdm_jax.energy.mapping import mapping_loss
from ecdm_jax.energy.reader import Grid, energy_slopes
from ecdm_jax.runs import Run
from ecdm_jax.tasks.drawing import Painter
from ecdm_jax.tasks.trained import Trained
from ecdm_jax.training.loop import optimise
from ecdm_jax.training.objective import Batch, batches, initial_model, total_loss

STEPS, IMAGES = 200, 64
CONCEPT_SIDE = ("concept_network", "doubt", "weighted_error")
MAPPING_SIDE = ("negatives", "mapping_network", "use_groups")


def labels_only(params: Any, frozen: Any, batch: Batch, key: jax.Array) -> tuple[jax.Array, dict]:
    """The mapping energy needs no UNet, so its variants are trained alone."""
    rows = batch.classes
    return mapping_loss(
        frozen[0].replace(params=params), rows.inputs, rows.labels, jax.random.split(key, len(rows.inputs))
    ), {}


def trained_variant(world: World, name: str, config: Config, loss: Any, latents: np.ndarray) -> Trained:
    """A run with no reader."""
    base = world.trained
    run = Run(RUNS / "departures" / name, config, base.vocabulary, base.run.backbone, base.run.data)
    if config.steps not in run.steps:
        run.create()
        model = initial_model(config, base.backbone, world.catalogue)
        extras = {"constants": jax.tree.map(np.asarray, dataclasses.asdict(model.constants))}
        optimise(
            run,
            loss,
            model.params,
            (model.replace(params=None), base.diffusion),
            batches(config, world.catalogue, latents),
            extras,
        )
    return Trained(run.folder)


def mapping_errors(trained: Trained) -> dict[str, float]:
    return errors(lambda y, fixed: matrix([ECDM(trained).concepts(y, settings=fixed)])[0])


def concept_scores(world: World, trained: Trained, latents: np.ndarray) -> dict[str, float]:
    asked, painter = world.held_out(IMAGES), Painter.of(trained, trained.sampling(), seed=0)
    drawn = painter.pictures(painter.from_concepts(trained, asked.truth.astype(np.float32), np.arange(IMAGES)))
    grid = Grid.spanning(trained.diffusion.schedule.length, 4, latents.shape[1:], 0)
    test = latents[world.catalogue.rows("test")[:IMAGES]]
    slopes = in_batches(lambda batch: energy_slopes(trained.model, trained.diffusion, grid, batch), test, size=8)
    return asked.agreement(world.judge(drawn)) | {"slope_auroc": mean_auroc(slopes.mean(-1), asked.truth)}


def main() -> None:
    world = World.named("birds")
    backbone, data, config = world.trained.backbone, world.catalogue, replace(world.config, steps=STEPS)
    latents = cached_latents(data, content_digests(data), world.trained.size, backbone.encode, backbone.encoder_key, 8)

    def undone(field: str) -> Config:
        paper = {field: getattr(PAPER_METHOD, field)} if field != "nothing" else {}
        return replace(config, method=replace(config.method, **paper))

    for field in ("nothing", *MAPPING_SIDE):
        trained = trained_variant(world, f"mapping-{field}", replace(undone(field), steps=800), labels_only, latents)
        report(f"mapping energy, undoing {field}", **mapping_errors(trained))
    small = replace(config, steps=800, mapping_batch_size=4)
    for name, method in (
        ("4 rows a step", config.method),
        ("4 rows a step, seeing w", replace(config.method, mapping_input="context", concept_network="plain")),
    ):
        trained = trained_variant(world, name.replace(" ", "-"), replace(small, method=method), labels_only, latents)
        report(f"mapping energy, {name}", **mapping_errors(trained))
    descent = Trained(world.trained.run.folder)
    descent.config = replace(descent.config, inference=Inference(concepts="descent"))
    report("the demo run, by the descent of Eq. 11", **mapping_errors(descent))

    for field in ("nothing", *CONCEPT_SIDE):
        trained = trained_variant(world, f"concept-{field}", undone(field), total_loss, latents)
        report(f"concept energy, undoing {field}", **concept_scores(world, trained, latents))
    paper = replace(config.with_paper_preset(), steps=4 * STEPS, sampling=config.sampling)  # the same number of images
    trained = trained_variant(world, "paper", paper, total_loss, latents)
    report(
        "--preset paper, with our sampler settings",
        **concept_scores(world, trained, latents),
        **mapping_errors(trained),
    )


if __name__ == "__main__":
    main()
