"""impute on the top half of Sketchbirds: is the crown as asked, is there a seam, and is a hidden crown inferred?"""

import dataclasses

import numpy as np
from intervention import CANVASES, on_canvas
from measuring import report
from PIL import Image
from setups import Setup, matrix

from ecdm_jax.concepts import Labels
from ecdm_jax.data.datasets import sketchbirds
from ecdm_jax.data.pictures.images import to_values
from ecdm_jax.readers.calibration import LabelledLatents

MASK = Image.fromarray(np.repeat(np.arange(64) < 32, 64).reshape(64, 64))
CROWNS, FINCH = sketchbirds.CONCEPT_NAMES[:3], "Ember Finch"


def seam(originals: list[Image.Image], images: list[Image.Image]) -> dict[str, float]:
    """The sky's change of colour, in levels of 255, over the mask's edge and from there to the top of the picture.

    The true sky is flat. Each image gives the median over the columns in which it is sky at the edge.
    """
    real, made = np.stack(originals).astype(float), np.stack(images).astype(float)
    is_sky = (real[:, 28:35] == real[:, :1, :1]).all((1, 3))
    gaps = {"step_at_edge": made[:, 31] - made[:, 32], "drift_to_top": made[:, 1] - made[:, 32]}
    return {
        name: np.ma.median(np.ma.array(np.abs(gap).max(-1), mask=~is_sky), axis=1).mean() for name, gap in gaps.items()
    }


def asked_crowns(setup: Setup, count: int) -> None:
    rows = setup.data.rows("test")[:count]
    images, truth = setup.images(rows), setup.data.labels.values[rows] > 0.5
    asked = np.arange(count) % len(CROWNS)
    made = [
        result.image
        for k, crown in enumerate(CROWNS)
        for result in setup.model.impute(images[k :: len(CROWNS)], MASK, settings={crown: 1})
    ]
    order = np.argsort(asked, kind="stable")
    seen = setup.judge.concepts(made) > 0.5
    kept = (seen == truth[order])[
        :, [sketchbirds.CONCEPT_NAMES.index(n) for n in ("red belly", "blue wing", "white stripe")]
    ]
    right = (seen[:, :3] == np.eye(3, dtype=bool)[asked[order]]).all(1)
    report(
        "the real images",
        images=count,
        as_asked=truth[np.arange(count), asked].mean(),
    )
    report(
        "impute with the crown set",
        images=count,
        as_asked=right.mean(),
        belly_wing_stripe_kept=kept.mean(),
        **seam([images[i] for i in order], made),
    )


def hidden_crowns(setup: Setup, count: int, seed: int) -> None:
    vectors, mass = sketchbirds.true_distribution(FINCH)
    rng, prior = np.random.default_rng(seed), matrix([setup.model.concepts(FINCH)])[0, :3]
    for belly in ("red", "white"):
        birds = [b for _ in range(20 * count) if (b := sketchbirds.sample_bird(FINCH, rng))["belly"] == belly][:count]
        results = setup.model.impute([sketchbirds.draw(bird, rng) for bird in birds], MASK, FINCH)
        given = mass * vectors[:, sketchbirds.CONCEPT_NAMES.index(f"{belly} belly")]
        truth = (given @ vectors / given.sum())[:3]
        rates = {
            "class_alone": prior,
            "marginals": matrix(results, "marginals")[:, :3].mean(0),
            "drawn": (setup.judge.concepts([result.image for result in results])[:, :3] > 0.5).mean(0),
        }
        largest = {f"{name}_error": np.abs(rate - truth).max() for name, rate in rates.items()}
        report(f"hidden crown, {belly} belly", images=len(birds), true_red=truth[0], **largest)


def wide_canvas(setup: Setup, count: int) -> None:
    """16:9, with the bird off centre."""
    images, margins = setup.images(setup.data.rows("test")[:count]), CANVASES["16:9, off centre"][0]
    mask, left = on_canvas(MASK.convert("RGB"), margins, 1), margins[1][0]
    results = setup.model.impute([on_canvas(image, margins, 1) for image in images], mask, settings={CROWNS[1]: 1})
    seen = setup.judge.concepts([result.image.crop((left, 0, left + 64, 64)) for result in results])
    report(
        "16:9, with the crown set",
        as_asked=(seen[:, 1] > 0.5).mean(),
        before=(setup.judge.concepts(images)[:, 1] > 0.5).mean(),
    )


def sharpness(setup: Setup, count: int) -> None:
    """The RMS step between neighbouring pixels of the top half, as a share of the real images'."""
    images, backbone = setup.images(setup.data.rows("test")[:count]), setup.trained.backbone
    real = to_values(np.array(images))
    filled = to_values(np.array([result.image for result in setup.model.impute(images, MASK)]))
    whole, *others = (np.diff(x[:, :32], axis=2).std() for x in (real, filled, backbone.decode(backbone.encode(real))))
    report(f"sharpness, {setup.name}", filled=others[0] / whole, through_the_autoencoder=others[1] / whole)


def own_or_real_examples(setup: Setup, count: int) -> None:
    """A mask is learned from the run's own drawings. Would its training images have served better?"""
    trained, data, rows = setup.trained, setup.data, setup.data.rows("test")[:count]

    def training_images(_: str, number: int) -> LabelledLatents:
        some = data.rows("train")[:number]
        latents = trained.backbone.encode(to_values(np.array(setup.images_at_run_size(some))))
        return LabelledLatents(latents, data.classes[some], Labels(data.labels.values[some], data.labels.known[some]))

    own, truth = trained.imputer(trained.sampling()), data.labels.values[rows] > 0.5
    real = dataclasses.replace(own, reader=dataclasses.replace(trained.reader, draw_examples=training_images))
    images, classes = setup.images_at_run_size(rows), [trained.prior.of_label(int(y)) for y in data.classes[rows]]
    for name, imputer in (("its own drawings", own), ("its training images", real)):
        results = imputer.impute(images, np.asarray(MASK), classes, (), 0)
        report(
            f"{setup.name}, a mask learned from {name}",
            inferred=((matrix(results, "marginals") > 0.5) == truth).mean(),
            seen=((setup.judge.concepts([result.image for result in results]) > 0.5) == truth).mean(),
        )


if __name__ == "__main__":
    birds = Setup()
    asked_crowns(birds, count=96)
    hidden_crowns(birds, count=96, seed=1001)
    wide_canvas(birds, count=32)
    own_or_real_examples(faces := Setup("faces-without-encoders"), count=128)
    for each in (birds, faces):
        sharpness(each, count=32)
