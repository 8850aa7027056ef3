"""A reader says yes or no, and may say either of a smudge. So a second encoder looks for half-drawn concepts.

The images in which the reader sees a concept arrive show which way, and how far, it moves that encoder's features.
Every image should then have moved about all of that way, or none of it.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ecdm_jax.audit.audit import Audit
from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.encoders.cache import normalised, picture_features
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.readers.results import Picture
from ecdm_jax.repair.results import HalfDrawn
from ecdm_jax.repair.targets import Target
from ecdm_jax.runtime.batching import in_batches

MOST_PAIRS, FEWEST_CHANGED = 64, 8
TRACE = 0.4  # of the way, in an image that the reader calls unchanged


def half_drawn(audit: Audit, targets: Sequence[Target], encoder: ImageEncoder) -> list[HalfDrawn]:
    """For the concepts that only some of a prompt's images are to show. The targets are the audit's first groups."""
    ours, theirs, found = audit.readings, audit.sides.against or audit.readings, []

    def features(pictures: Sequence[Picture]) -> np.ndarray:
        def of(rows: np.ndarray) -> np.ndarray:
            return normalised(picture_features([encoder], [read_image(pictures[row]) for row in rows])[0][:, 0])

        return in_batches(of, np.arange(len(pictures)), size=MOST_PAIRS)

    for group, target in enumerate(targets):
        names = target.mixed
        pairs = ours.plan.twins_in(theirs.plan, group)[:MOST_PAIRS]
        if not names or len(pairs) < 2 * FEWEST_CHANGED:
            continue
        after, before = np.array(pairs).T
        moves = features([ours.pictures[row] for row in after]) - features([theirs.pictures[row] for row in before])
        flips = [(ours.probabilities(x)[after] > 0.5) * 1.0 - (theirs.probabilities(x)[before] > 0.5) for x in names]
        for name, share in zip(names, shares_with_traces(moves, np.array(flips).T), strict=True):
            if share is not None:
                found.append(HalfDrawn(target.name, name, share, len(pairs)))
    return found


def shares_with_traces(
    moves: Float[np.ndarray, "pairs features"], flips: Float[np.ndarray, "pairs concepts"]
) -> list[float | None]:
    """For each concept, the share of the images that have moved its way unread. None if too few have changed at all.

    `flips` is 1 where the reader sees the concept arrive, and -1 where it sees it leave.
    """
    directions = np.linalg.lstsq(flips, moves)[0]
    distances = np.linalg.lstsq(directions.T, moves.T)[0].T
    shares: list[float | None] = []
    for flipped, distance in zip(flips.T, distances.T, strict=True):
        has_trace = (flipped == 0) & (np.sign(flipped.sum()) * distance > TRACE)
        shares.append(float(has_trace.mean()) if np.count_nonzero(flipped) >= FEWEST_CHANGED else None)
    return shares
