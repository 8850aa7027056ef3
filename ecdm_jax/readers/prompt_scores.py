"""SigLIP's score for how well an image fits its own prompt. It cannot say what is missing."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages
from ecdm_jax.data.prompt_parts import parts_of, plain_prompt
from ecdm_jax.encoders.cache import normalised, picture_features, text_embeddings
from ecdm_jax.encoders.siglip import SiglipTexts
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.readers.batches import read_in_batches, with_off_subject
from ecdm_jax.readers.interface import WHOLE_PROMPTS, Reading, Record
from ecdm_jax.readers.pixels import BATCHES_AT_ONCE
from ecdm_jax.readers.screening import Screen
from ecdm_jax.readers.words import OTHER_SUBJECTS, Words, subject_embeddings
from ecdm_jax.runtime.storage import digest

MIDDLE, SHARPNESS = 0.1, 50  # the lead in cosine that scores 0.5, and logits for each unit of it


class PromptScorer:
    """The mean of the whole prompt's cosine and its weakest part's, less what the image has with unrelated texts."""

    vocabulary, method, question = WHOLE_PROMPTS, "prompt score", "How well does this image fit its prompt?"

    def __init__(self, siglip: ImageEncoder, subject: str | None) -> None:
        self.encoders, self.texts = [siglip], SiglipTexts(siglip.files, siglip.dtype.name)
        self.key = digest([self.method, siglip.key, subject])
        self._subject = Words(self.texts, Vocabulary(()), subject)

    def records(self, measure: bool = False) -> list[Record]:
        return [Record("score")]

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        assert prompts is not None, "only an audit reads whole prompts"
        unrelated = subject_embeddings(self.texts, OTHER_SUBJECTS).mean(0)

        def read_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reasons, features = picture_features([Screen(), *self.encoders], [pictures[row] for row in rows])
            embeddings = normalised(features[:, 0])
            leads = self._fits(embeddings, [prompts[row] for row in rows]) - embeddings @ unrelated
            scores = expit(SHARPNESS * (leads - MIDDLE))
            return scores[:, None], with_off_subject(reasons, self._subject.off_subject(embeddings))

        return read_in_batches(read_batch, len(pictures), BATCHES_AT_ONCE * self.encoders[0].batch_size)

    def _fits(self, embeddings: np.ndarray, prompts: list[str]) -> np.ndarray:
        """A prompt that is too long for the encoder is cut, but all of its parts still count."""
        texts = {x: [self.texts.shortened(text) for text in (plain_prompt(x), *parts_of(x))] for x in set(prompts)}
        every = sorted({text for each in texts.values() for text in each})
        embedded = dict(zip(every, text_embeddings(self.texts, every), strict=True))
        fits = []
        for embedding, prompt in zip(embeddings, prompts, strict=True):
            whole, *parts = (embedding @ embedded[text] for text in texts[prompt])
            fits.append((whole + min(parts)) / 2)
        return np.array(fits)
