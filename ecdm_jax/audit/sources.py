"""Where an audit's pictures come from: a generator, or a folder."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from ecdm_jax.concepts import fold
from ecdm_jax.data.images import pictures_under
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.results import Picture


@runtime_checkable
class Generator(Protocol):
    """Anything that gives a picture for a prompt and a seed. `diffusion.sampler.Sampler` is ours."""

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> Sequence[Picture]: ...


@dataclasses.dataclass(frozen=True)
class ExistingPictures:
    """The output of a generator that ran elsewhere. A seed is a position in `paths`."""

    paths: Sequence[Path]

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Path]:
        return [self.paths[seed] for seed in seeds]


def pictures_by_sub_folder(folder: Path, classes: Sequence[str] = ()) -> dict[str | None, list[Path]]:
    """Each sub-folder is a class. Pictures in `folder` itself have the class None. `classes` picks some."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found: dict[str | None, list[Path]] = {}
    for path in pictures_under(folder):
        parts = path.relative_to(folder).parts
        found.setdefault(parts[0] if len(parts) > 1 else None, []).append(path)
    if not found:
        raise InputError(f"The folder {folder} holds no images.")
    names = {fold(name): name for name in found if name}
    if unknown := next((name for name in classes if fold(name) not in names), None):
        raise unknown_name("class", unknown, names.values())
    return {names[fold(name)]: found[names[fold(name)]] for name in classes} or found
