"""From prompts to token ids, with the tokens that textual inversion has added."""

import logging
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ecdm_jax.backbone.clip import CLIP
from ecdm_jax.backbone.importing import heeding_use_torch, hide_notices
from ecdm_jax.errors import InputError, first_line

log = logging.getLogger(__name__)

SHORTEST_PIECES = 2.5  # letters, on average, of a word that a tokenizer knows

Added = Mapping[str, Float[np.ndarray, "_vectors width"]]  # a word may stand for several vectors


class Tokenizer:
    """Those of all text encoders. Added tokens are numbered from an encoder's vocabulary size, in the order given."""

    def __init__(self, model: Path, encoders: Mapping[str, CLIP], added: Added) -> None:
        self._spellings = {word: [f"<|added{n}-{i}|>" for i in range(len(added[word]))] for n, word in enumerate(added)}
        self._inner = [_load(model / part.replace("text_encoder", "tokenizer")) for part in encoders]
        self._first_added = np.array([[len(inner)] for inner in self._inner])
        self._vocabulary_sizes = np.array([[clip.vocab_size] for clip in encoders.values()])
        self.length = min(self._inner[0].model_max_length, *(clip.positions for clip in encoders.values()))
        self.end, self._warned = self._inner[0].eos_token_id, set[str]()
        for inner in self._inner:
            inner.add_tokens([token for tokens in self._spellings.values() for token in tokens])

    def __call__(self, prompts: Sequence[str]) -> Int[np.ndarray, "prompts encoders tokens"]:
        texts = list(prompts)
        for word in sorted(self._spellings, key=len, reverse=True):
            pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)
            texts = [pattern.sub(" ".join(self._spellings[word]), text) for text in texts]
        tokens = [inner(texts, padding="max_length", max_length=self.length, truncation=True) for inner in self._inner]
        cut = {prompt for prompt, row in zip(prompts, tokens[0].encodings, strict=True) if row.overflowing}
        if new := cut - self._warned:
            example = textwrap.shorten(min(new)[:200], 80, placeholder="…")
            log.warning("%d prompt(s) were cut to the model's %d tokens, such as %r.", len(new), self.length, example)
            self._warned |= new
        ids = np.stack([each.input_ids for each in tokens], axis=1)
        return np.where(ids < self._first_added, ids, ids - self._first_added + self._vocabulary_sizes).astype(np.int32)

    def fits(self, prompt: str) -> bool:
        return len(self._inner[0].tokenize(prompt)) + 2 <= self.length

    def unknown_words(self, text: str) -> list[str]:
        """Those that it can only spell out in scraps. It has a piece for every letter, so it refuses none."""
        added = {word.casefold() for word in self._spellings}
        words = [word for word in re.findall(r"[^\W\d]{3,}", text) if word.casefold() not in added]
        return [word for word in words if len(self._inner[0].tokenize(word)) > max(len(word) / SHORTEST_PIECES, 1)]


def _load(folder: Path) -> Any:
    hide_notices(logging.getLogger("transformers"))
    with heeding_use_torch():
        from transformers import CLIPTokenizer

    if not any((folder / name).is_file() for name in ("vocab.json", "tokenizer.json")):
        raise InputError(f"{folder} has no vocab.json or tokenizer.json.")
    try:
        return CLIPTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the tokenizer in {folder} ({first_line(error)}).") from error
