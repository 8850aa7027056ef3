"""From prompts to token ids, with the tokens that textual inversion has added."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ecdm_jax.backbone.notices import hide_notices
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.weights.tensors import open_safetensors

log = logging.getLogger(__name__)

Added = Mapping[str, Float[np.ndarray, "_vectors width"]]  # a word may stand for several vectors


def read_embeddings(paths: Sequence[str], width: int) -> dict[str, np.ndarray]:
    """diffusers names the tensor after its word. The web UIs call it `emb_params`, and the word is the file's name."""
    added: dict[str, np.ndarray] = {}
    for path in (Path(name).expanduser() for name in paths):
        file = open_safetensors(path)
        for key in file.keys():  # noqa: SIM118 - not a dict
            word, vectors = path.stem if key == "emb_params" else key, np.atleast_2d(file.get_tensor(key))
            if vectors.ndim > 2 or vectors.shape[-1] != width:
                raise InputError(
                    f"{path} was made for another model: {key} has width {vectors.shape[-1]}, and the model {width}."
                )
            if word in added:
                raise InputError(f"Two embeddings define {word!r}; the second is in {path}.")
            added[word] = vectors.astype(np.float32)
            log.info("%s adds the word %r, which a prompt must contain to have any effect.", path.name, word)
    return added


class Tokenizer:
    """Added tokens are numbered from `vocabulary_size`, in the order of `added`."""

    def __init__(self, folder: Path, vocabulary_size: int, positions: int, added: Added) -> None:
        self._inner = _load(folder)
        self.length, self.end = min(self._inner.model_max_length, positions), self._inner.eos_token_id
        self._spellings = {word: [f"<|added{n}-{i}|>" for i in range(len(added[word]))] for n, word in enumerate(added)}
        self._first_added, self._vocabulary_size = len(self._inner), vocabulary_size
        self._inner.add_tokens([token for tokens in self._spellings.values() for token in tokens])

    def __call__(self, prompts: Sequence[str]) -> Int[np.ndarray, "prompts tokens"]:
        texts = list(prompts)
        for word in sorted(self._spellings, key=len, reverse=True):
            pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)
            texts = [pattern.sub(" ".join(self._spellings[word]), text) for text in texts]
        tokens = self._inner(texts, padding="max_length", max_length=self.length, truncation=True)
        if cut := [prompt for prompt, row in zip(prompts, tokens.encodings, strict=True) if row.overflowing]:
            log.warning("%d prompt(s) were cut to the model's %d tokens, such as %r.", len(cut), self.length, cut[0])
        ids = np.array(tokens.input_ids, np.int32)
        return np.where(ids < self._first_added, ids, ids - self._first_added + self._vocabulary_size)


def _load(folder: Path) -> Any:
    hide_notices(logging.getLogger("transformers"))
    from transformers import CLIPTokenizer

    if not any((folder / name).is_file() for name in ("vocab.json", "tokenizer.json")):
        raise InputError(f"{folder} has no vocab.json or tokenizer.json.")
    try:
        return CLIPTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the tokenizer in {folder} ({first_line(error)}).") from error
