"""interpret on held-out images, by both methods and by each half of the default reader alone."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from worlds import HeldOut, World, command_line, matrix, report

from ecdm_jax.batching import in_batches
from ecdm_jax.energy.reader import gather_clues
from ecdm_jax.images import to_values
from ecdm_jax.metrics import auroc, calibration_error
from ecdm_jax.tasks.concepts import Instruction
from ecdm_jax.tasks.drawing import Painter
from ecdm_jax.tasks.interpret import Inspection

FEW = 32  # images for the slower rows


def mean_auroc(readings: np.ndarray, truth: np.ndarray) -> float:
    return np.mean([x for pair in zip(readings.T, truth.T, strict=True) if (x := auroc(*pair)) is not None])


def score(name: str, images: HeldOut, readings: np.ndarray) -> None:
    ranking = {"auroc": mean_auroc(readings, images.truth)}
    per_concept = [calibration_error(*pair) for pair in zip(readings.T, images.truth.T, strict=True)]
    calibration = {"calibration_error": calibration_error(readings, images.truth), "per_concept": np.mean(per_concept)}
    report(name, images=len(readings), **images.agreement(readings), **ranking, **calibration)


def read(world: World, images: HeldOut, method: str, classes: list[str] | None = None) -> np.ndarray:
    trained = world.trained
    instructions = [Instruction.of(trained, name) for name in classes or images.classes]
    return Inspection.of(trained, trained.sampling(), method=method).read(images.images, instructions)


def main() -> None:
    world, count, split = command_line(__doc__, count=500)
    trained, real, few = world.trained, world.held_out(count, split), world.held_out(FEW, split)
    score("look up the class", real, real.usual)
    score("the judge", real, world.judge(real.images))
    score("default, no class given", real, matrix(world.model.interpret(real.images)))

    names, reader, some = trained.vocabulary.classes, trained.reader, world.held_out(64, split)
    score(
        "default, told a wrong class",
        some,
        read(world, some, "calibrated", [names[names.index(y) - 1] for y in some.classes]),
    )
    latents = trained.backbone.encode(to_values(np.stack(some.images)))
    clues = in_batches(
        lambda z: gather_clues(trained.model, trained.diffusion, reader.grid, reader.probe, jnp.asarray(z)),
        latents,
        size=8,
    )
    report("the probe alone", images=len(clues), auroc=mean_auroc(clues[..., 0], some.truth))
    report("the mean slope alone", images=len(clues), auroc=mean_auroc(clues[..., 1:].mean(-1), some.truth))

    score("matching, real images", few, read(world, few, "matching"))
    if world.name == "birds":  # the faces' classes are unknown to their backbone
        prompts = [Instruction.of(trained, name).text(trained) for name in few.classes]
        drawn = Painter.of(trained, trained.sampling(), seed=0).from_prompts(prompts)
        own = dataclasses.replace(few, images=drawn, truth=world.judge(drawn) > 0.5)
        score("look up the class, the model's own samples", own, own.usual)
        for method in ("calibrated", "matching"):
            score(f"{method}, the model's own samples", own, read(world, own, method))


if __name__ == "__main__":
    main()
