"""A second look at finished edits. The search tries until the reader agrees, so the reader's word is not enough."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.encoders.cache import flatten, normalised
from ecdm_jax.readers.energy import EnergyReader, encode_and_screen
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.tasks.results import Intervention

TRIMMED = 1 / 32  # of each side
ALIKE = 0.8  # the lowest cosine between an encoder's embeddings of an image and of its edit
MARGIN = 0.05  # by which the encoders' probe must see a change


def confirmed(
    reader: EnergyReader, results: Sequence[Intervention], sources: Sequence[Picture], edited: Sequence[Picture]
) -> list[Intervention]:
    """Each of the reader's probes must see a change by itself, in a view that the search never saw.

    `sources` and `edited` are the squares that were read.
    """
    fitted, means = reader.fitted, np.asarray(reader.energy_features.model.constants.means)
    before, after = ([_trimmed(picture) for picture in pictures] for pictures in (sources, edited))
    activations = _activations(reader, after)
    opinions, margins = [fitted.probe(activations)], [0.0]
    is_same = ~reader.off_subject(after, activations)
    if not is_same.all():
        is_same |= reader.off_subject(before, _activations(reader, before))
    if fitted.pixel_probe:
        old, new = reader.pixel_features(before), reader.pixel_features(after)
        opinions, margins = [*opinions, fitted.pixel_probe(flatten(new))], [*margins, MARGIN]
        is_same &= (normalised(old[0][:, 0]) * normalised(new[0][:, 0])).sum(-1) >= ALIKE
    seen, margin = means + np.stack(opinions), np.reshape(margins, (-1, 1, 1))
    halfway = (means + 0.5) / 2  # a probe shrinks towards the mean, so a rare value need not reach a half
    is_present = (seen - margin > np.minimum(halfway, 0.5)).all(0)
    is_absent = (seen + margin < np.maximum(halfway, 0.5)).all(0)

    def with_second_look(row: int, result: Intervention) -> Intervention:
        index = reader.vocabulary.concept_index
        doubted = [name for name, x in result.decided.items() if not (is_present if x else is_absent)[row, index(name)]]
        return dataclasses.replace(result, unconfirmed=doubted, same_subject=bool(is_same[row]))

    return [with_second_look(row, result) for row, result in enumerate(results)]


def _trimmed(picture: Picture) -> Image.Image:
    """It shows the same, but all its latent cells and patches are new."""
    image = read_image(picture)
    left, top = (TRIMMED * side for side in image.size)
    return image.resize(image.size, Image.Resampling.LANCZOS, (left, top, image.width - left, image.height - top))


def _activations(reader: EnergyReader, pictures: Sequence[Picture]) -> np.ndarray:
    def of(rows: np.ndarray) -> np.ndarray:
        latents, _ = encode_and_screen(reader.backbone, reader.size, [pictures[row] for row in rows])
        return reader.energy_features.activations(latents)

    return in_batches(of, np.arange(len(pictures)), size=reader.energy_features.batch_size)
