"""intervene with no class given: does the edit take, do the other concepts stay, and is it the same picture?"""

import numpy as np
from PIL import Image
from scipy import ndimage
from worlds import World, command_line, report

from ecdm_jax.data import sketchbirds

BATCH = 8


def psnr(before: Image.Image, after: Image.Image, where: np.ndarray | bool = True) -> float:
    """Capped at 60 dB, so that an untouched image does not swamp a mean."""
    error = ((np.asarray(before, float) - np.asarray(after, float)) ** 2).mean(-1).mean(where=where)
    return 10 * np.log10(255**2 / max(error, 255**2 * 1e-6))


def birds_without(concept: int, present: bool, rng: np.random.Generator) -> tuple[list[Image.Image], np.ndarray]:
    """New birds that differ from the wish, and for each the pixels over 2 px from any that a redrawing would change."""
    (trait, value), images, outside = sketchbirds.CONCEPTS[concept], [], []
    wish = value if present else sketchbirds.TRAITS[trait][0]
    while len(images) < BATCH:
        bird, pose = sketchbirds.sample_bird(rng.choice(list(sketchbirds.SPECIES)), rng), rng.integers(2**31)
        if bird[trait] != wish:
            old, new = (sketchbirds.draw(b, np.random.default_rng(pose)) for b in (bird, bird | {trait: wish}))
            images.append(old)
            outside.append(~ndimage.binary_dilation((np.asarray(old) != np.asarray(new)).any(-1), iterations=2))
    return images, np.stack(outside)


def edit_scores(
    world: World, images: list, concept: int, present: bool, outside: list, **options: object
) -> np.ndarray:
    """Rows of: takes, the share of the other traits' concepts that stay, likeness, and whether intervene said so."""
    vocabulary = world.trained.vocabulary
    results = world.model.intervene(images, settings={vocabulary.concepts[concept]: int(present)}, **options)
    before, after = world.judge(images) > 0.5, world.judge([result.image for result in results]) > 0.5
    trait = world.trained.model.space.together[concept]
    takes = (after[:, trait] == ((np.arange(len(trait)) == concept) & present)[trait]).all(1)
    likeness = [psnr(old, new.image, where) for old, new, where in zip(images, results, outside, strict=True)]
    return np.stack([takes, (before == after)[:, ~trait].mean(1), likeness, [r.took for r in results]], axis=1)


def summarise(name: str, parts: list[np.ndarray]) -> None:
    rows = np.concatenate(parts)
    report(
        name,
        edits=len(rows),
        **dict(zip(("takes", "others_stay", "likeness_db", "reads_back"), rows.mean(0), strict=True)),
    )


def birds(world: World, seed: int) -> None:
    rng, names, free = np.random.default_rng(seed), sketchbirds.CONCEPT_NAMES, world.trained.model.space.free
    wishes = [(k, True) for k in range(len(names))] + [(int(k), False) for k in np.flatnonzero(free)]
    cases = [(k, present, *birds_without(k, present, rng)) for k, present in wishes]
    summarise("edit", [edit_scores(world, images, k, present, outside) for k, present, images, outside in cases])
    fresh = [
        edit_scores(world, images, k, present, outside, regenerate=True) for k, present, images, outside in cases[::3]
    ]
    summarise("regenerate, as the paper does", fresh)

    rises = []
    for k, _, images, _ in cases[: len(names)]:
        strips = world.judge([result.image for result in world.model.intervene(images[:3], sweep=names[k])])
        readings = strips[:, k].reshape(-1, 5)
        rises += list((np.diff(readings) > -0.02).all(1) & (readings[:, -1] - readings[:, 0] > 0.5))
    report("slider: never falls by 0.02, and rises by 0.5 in all", images=len(rises), rises=np.mean(rises))


def faces(world: World, count: int, split: str, **options: object) -> None:
    """Each concept is added to faces in which the judge does not see it, and taken from faces in which it does."""
    images = world.held_out(500, split).images
    seen, rng, parts = world.judge(images) > 0.5, np.random.default_rng(0), []
    for k, name in enumerate(world.trained.vocabulary.concepts):
        for present in (True, False):
            chosen = [images[i] for i in rng.permutation(np.flatnonzero(seen[:, k] != present))[: count // 16]]
            parts.append(edit_scores(world, chosen, k, present, [True] * len(chosen), **options))
        summarise(name, parts[-2:])
    summarise("edit", parts)


if __name__ == "__main__":
    world, count, split = command_line(__doc__, count=128)
    if world.name == "birds":
        birds(world, seed=1001 if split == "test" else 1000)
    else:
        faces(world, count, split)
