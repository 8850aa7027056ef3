"""p(c | y) against Sketchbirds' true distribution."""

from collections.abc import Callable

import numpy as np
from worlds import World, report

from ecdm_jax.data import sketchbirds

NAMES = sketchbirds.CONCEPT_NAMES


def errors(marginals: Callable[[str, dict[str, float]], np.ndarray]) -> dict[str, float]:
    """Mean absolute errors of `marginals(species, settings)`. Every concept is given in turn, however rare it is."""
    plain, given = [], []
    for species in sketchbirds.SPECIES:
        vectors, mass = sketchbirds.true_distribution(species)
        plain.append(np.abs(marginals(species, {}) - mass @ vectors))
        for k, name in enumerate(NAMES):
            truth = (mass * vectors[:, k]) @ vectors / (mass @ vectors[:, k])
            given.append(np.delete(np.abs(marginals(species, {name: 1}) - truth), k))
    return {"marginal_error": np.mean(plain), "given_one_concept": np.mean(given)}


def main() -> None:
    world = World.named("birds")
    data, training = world.catalogue, world.catalogue.rows("train")

    def table(species: str, _: dict[str, float]) -> np.ndarray:
        return data.labels.values[training[data.classes[training] == data.vocabulary.class_index(species)]].mean(0)

    report("a table of rates per class", **errors(table))
    report("ecdm", **errors(lambda y, fixed: np.array([*world.model.concepts(y, settings=fixed).concepts.values()])))


if __name__ == "__main__":
    main()
