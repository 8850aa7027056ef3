"""Tables of scores, which another tool wrote, as the reader."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages
from ecdm_jax.data.datasets.score_tables import ScoreTable, scores_by_file
from ecdm_jax.errors import InputError
from ecdm_jax.readers.external import ExternalReader
from ecdm_jax.readers.interface import REASONS, UNANSWERED, Reading

log = logging.getLogger(__name__)


class TableReader(ExternalReader):
    """`folders` hold the images that the tables score."""

    reread = sys.maxsize

    def __init__(self, tables: Sequence[ScoreTable], vocabulary: Vocabulary, folders: Sequence[Path]) -> None:
        super().__init__(vocabulary, "table of scores")
        self._scores = scores_by_file(tables, folders)

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        if not all(isinstance(picture, Path) for picture in pictures):
            raise InputError("`scores` are those of files that exist, so they cannot read an image that is drawn.")
        no_row = np.full(len(self.vocabulary.concepts), np.nan)
        reading = self._reading(
            pictures, np.array([self._scores.get(Path(str(x)).resolve(), no_row) for x in pictures])
        )
        if unscored := [x for x, why in zip(pictures, reading.abstained, strict=True) if why == REASONS[UNANSWERED]]:
            log.warning(
                "%d image(s) have no row or a blank cell in the scores, and count in no rate, such as %s.",
                len(unscored),
                unscored[0],
            )
        return reading
