"""Textual-inversion embeddings: in files of their own, or bundled in a LoRA."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.errors import InputError
from ecdm_jax.weights.tensors import open_safetensors

log = logging.getLogger(__name__)

BUNDLED = "bundle_emb."
# The web UIs and OneTrainer name the tensor so, and the word is the file's name. diffusers names it after its word.
UNNAMED = ("emb_params", "emp_params", "string_to_param.*", "clip_l", "clip_g")


def read_embeddings(files: Sequence[str], loras: Sequence[Path], widths: Sequence[int]) -> dict[str, np.ndarray]:
    """Each word's vectors, with those of all text encoders side by side. `widths` are the encoders'."""
    found: dict[str, dict[int, np.ndarray]] = {}
    sources = [(Path(name).expanduser(), False) for name in files] + [(path, True) for path in loras]
    paths: dict[str, Path] = {}
    for path, bundled in sources:
        for word, key, vectors in _vectors_in(path, bundled):
            places = [place for place, width in enumerate(widths) if vectors.shape[1:] == (width,)]
            if not places:
                raise InputError(
                    f"{path} was made for another model: {key} has width {vectors.shape[-1]}, "
                    f"and the model {' and '.join(map(str, widths))}."
                )
            free = [place for place in places if place not in found.setdefault(word, {})]
            if not free:
                raise InputError(f"Two embeddings define {word!r}; the second is in {path}.")
            found[word][free[-1] if key.endswith("clip_g") else free[0]], paths[word] = vectors, path
    for word, parts in found.items():
        if len(parts) < len(widths) or len(set(map(len, parts.values()))) > 1:
            raise InputError(
                f"{paths[word]} was made for another model, or is half of a pair: SDXL needs as many vectors of "
                f"{word!r} for one text encoder as for the other."
            )
        log.info("%s adds the word %r, which a prompt must contain to have any effect.", paths[word].name, word)
    return {word: np.concatenate([parts[place] for place in sorted(parts)], axis=1) for word, parts in found.items()}


def _vectors_in(path: Path, bundled: bool) -> Iterator[tuple[str, str, np.ndarray]]:
    file = open_safetensors(path)
    for key in file.keys():  # noqa: SIM118 - not a dict
        if bundled and not key.startswith(BUNDLED):
            continue
        if key.endswith(tuple(f"{name}_out" for name in UNNAMED)):
            raise InputError(f"{path} holds {key}, an output embedding of OneTrainer, which is not implemented.")
        word = path.stem if key in UNNAMED else key
        if bundled:
            word = key.removeprefix(BUNDLED).removesuffix(".*").rpartition(".")[0]
        yield word, key, np.atleast_2d(file.get_tensor(key)).astype(np.float32)
