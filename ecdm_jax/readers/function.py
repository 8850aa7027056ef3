"""A user's function as the reader."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages, open_picture
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.readers.external import ExternalReader
from ecdm_jax.readers.interface import WHOLE_PROMPTS, Reading
from ecdm_jax.readers.scoring import ProbabilityArray

Read = Callable[..., Any]

BATCH = 16  # images in one call


class FunctionReader(ExternalReader):
    """The function takes a list of PIL images and, for whole prompts, the list of their prompts."""

    reread = BATCH

    def __init__(self, function: Read, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary, "function")
        self.function = function

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        batches = []
        for start in range(0, len(pictures), BATCH):
            images = [open_picture(picture).copy() for picture in pictures[start : start + BATCH]]
            if self.vocabulary == WHOLE_PROMPTS:
                returned = self.function(images, list(prompts or ())[start : start + BATCH])
            else:
                returned = self.function(images)
            batches.append(self._probabilities(returned, len(images)))
        return self._reading(pictures, np.concatenate(batches))

    def _probabilities(self, returned: Any, count: int) -> ProbabilityArray:
        concepts = self.vocabulary.concepts
        wanted = f"It must return a row for each image, with a number from 0 to 1 for each of: {', '.join(concepts)}."
        try:
            if isinstance(returned, Mapping):
                returned = np.array([np.asarray(returned[name], float) for name in concepts]).T
            rows = returned.tolist() if hasattr(returned, "tolist") else list(returned)  # an array, or a tensor
            values = np.array([[row[x] for x in concepts] if isinstance(row, Mapping) else row for row in rows], float)
        except KeyError as error:
            raise InputError(f"The reader's function returned a dict without {error}. {wanted}") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"The reader's function returned no numbers ({first_line(error)}). {wanted}") from error
        if values.shape not in ((count, len(concepts)), (count,)) or values.size != count * len(concepts):
            raise InputError(f"The reader's function returned the shape {values.shape} for {count} image(s). {wanted}")
        if len(outside := values[(values < 0) | (values > 1)]):
            raise InputError(f"The reader's function returned {outside[0]:g}. {wanted}")
        return values.reshape(count, -1)
