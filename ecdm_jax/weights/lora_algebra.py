"""The change that each kind of adapter makes to one weight: LoRA and LoCon, LoHa, LoKr, and DoRA on top of any.

Tensors have PyTorch's layout, and LyCORIS's names.
"""

from collections.abc import Mapping

import numpy as np

Factors = Mapping[str, np.ndarray]

RANK_GIVEN_BY = ("down", "hada_w1_b", "lokr_w2_b", "lokr_w1_b")


def rank_of(factors: Factors) -> int | None:
    """None where no factor is of low rank. Such an adapter ignores its alpha."""
    return next((len(factors[name]) for name in RANK_GIVEN_BY if name in factors), None)


def product(factors: Factors) -> np.ndarray:
    """Before alpha / rank, as a matrix with a row for each output. A missing factor is a KeyError."""
    if "diff" in factors:
        return _matrix(factors["diff"])
    if any(name.startswith("hada") for name in factors):
        return _low_rank(factors, "hada", 1) * _low_rank(factors, "hada", 2)
    if any(name.startswith("lokr") for name in factors):
        return np.kron(_low_rank(factors, "lokr", 1), _low_rank(factors, "lokr", 2))
    up, down = _matrix(factors["up"]), _matrix(factors["down"])
    return _tucker(up.T, factors["mid"], down) if "mid" in factors else up @ down


def change(factors: Factors, gain: float, strength: float, weight: np.ndarray) -> np.ndarray:
    """What to add to `weight`. DoRA (Liu et al., 2024) then sets the length of each row, or of each column."""
    added = gain * product(factors).reshape(weight.shape)
    if "dora_rows" in factors or "dora_scale" in factors:
        lengths = factors.get("dora_rows", factors.get("dora_scale", added))
        axis = 0 if "dora_rows" in factors or len(lengths) > 1 else 1
        others = tuple(each for each in range(weight.ndim) if each != axis)
        norms = np.sqrt(((weight + added) ** 2).sum(others, keepdims=True))
        added = (weight + added) * lengths.reshape(norms.shape) / np.maximum(norms, 1e-12) - weight
    return strength * added


def _low_rank(factors: Factors, kind: str, index: int) -> np.ndarray:
    name, core = f"{kind}_w{index}", factors.get(f"{kind}_t{index}")
    if name in factors:
        return _matrix(factors[name])
    left, right = factors[f"{name}_a"], _matrix(factors[f"{name}_b"])
    return left @ right if core is None else _tucker(left, core, right)


def _tucker(outputs: np.ndarray, core: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """A convolution's kernel from a small one, [rank, rank, rows, columns], and a [rank, channels] for each side."""
    return _matrix(np.einsum("ao,abyx,bi->oiyx", outputs, core, inputs, optimize=True))


def _matrix(tensor: np.ndarray) -> np.ndarray:
    return tensor.reshape(len(tensor), -1)
