"""What `ECDM.compare` and `Reader.compare` share."""

import dataclasses
import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image

from ecdm_jax.audit.auditor import Auditable, Auditor
from ecdm_jax.audit.comparing import compare
from ecdm_jax.audit.comparison import Comparison
from ecdm_jax.audit.drawn import SeededModel
from ecdm_jax.audit.functions import Draw, Function
from ecdm_jax.config import Model
from ecdm_jax.config.auditing import CompareOptions
from ecdm_jax.diffusion.sampler import Sampler
from ecdm_jax.errors import InputError
from ecdm_jax.report.comparisons import RESULTS
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import new_output_folder, require_none_of, shareable_path
from ecdm_jax.runtime.places import user_folder_between
from ecdm_jax.tasks.inspected import InspectedModel

Given = str | Path | Model | Draw
Candidates = Iterable[Given] | Mapping[str, Given]

MOST_CANDIDATES = 64


class _OneAtATime:
    """The models take turns in memory, so any number of them fit."""

    def __init__(self, open_model: Callable[[Model], InspectedModel], seed: int) -> None:
        self.open_model, self.seed, self._open = open_model, seed, dict[Model, InspectedModel]()

    def opened(self, model: Model) -> InspectedModel:
        if model not in self._open:
            self._open.clear()
            gc.collect()
            self._open[model] = self.open_model(model)
        return self._open[model]

    def seeded(self, model: Model) -> SeededModel:
        return dataclasses.replace(self.opened(model).seeded(self.seed), generator=_Turn(self, model))


@dataclasses.dataclass(frozen=True)
class _Turn:
    models: _OneAtATime
    model: Model

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Image.Image]:
        sampler: Sampler = self.models.opened(self.model).sampler(self.models.seed)
        return sampler.draw(prompts, seeds)


def named_candidates(
    candidates: Candidates,
    options: CompareOptions,
    open_model: Callable[[Model], InspectedModel],
    batch_size: int | None,
) -> dict[str, Auditable]:
    if isinstance(candidates, str | Path | Model) or callable(candidates):
        candidates = [candidates]
    given = list(candidates.values() if isinstance(candidates, Mapping) else candidates)
    if not 2 <= len(given) <= MOST_CANDIDATES:
        raise InputError(
            f"A comparison takes 2 to {MOST_CANDIDATES} candidates, and this has {len(given)}. Give several models or "
            "folders, or a LoRA at several strengths, of which 0 is the model without it."
        )
    if len({isinstance(each, str | Path) for each in given}) > 1:
        raise InputError("Compare folders or generators, and not both, so that they have the same prompts and seeds.")
    for place, each in enumerate(given):
        if each in given[:place]:
            raise InputError(f"Candidates {given.index(each) + 1} and {place + 1} are the same. Give it only once.")
    models, opened = _OneAtATime(open_model, options.seed), list[Auditable]()
    for each in given:
        if isinstance(each, Model):
            opened.append(models.seeded(each))
        else:
            opened.append(Function(each, options.seed, batch_size or 1) if callable(each) else Path(each))
    return dict(zip(map(str, candidates) if isinstance(candidates, Mapping) else _names(opened), opened, strict=True))


def _names(candidates: Sequence[Auditable]) -> list[str]:
    """With no absolute path, but with as much of its end as tells the files apart."""

    def name(candidate: Auditable, depth: int) -> str:
        if isinstance(candidate, Function):
            return getattr(candidate.draw, "__name__", type(candidate.draw).__name__)
        paths = [candidate.resolve()] if isinstance(candidate, Path) else map(Path, candidate.name.split(" + "))
        return " + ".join(_end_of(path, depth) if depth else shareable_path(path) for path in paths)

    for depth in (0, 2, 3):
        if len(set(names := [name(each, depth) for each in candidates])) == len(candidates):
            return names
    return [f"{name(each, 0)} ({place})" for place, each in enumerate(candidates, 1)]


def _end_of(path: Path, depth: int) -> str:
    """A user's folder is not named."""
    own = user_folder_between(Path(path.anchor), path)
    return "/".join((("~", *path.relative_to(own).parts) if own else path.parts)[-depth:])


def run_comparison(
    auditor: Auditor, candidates: Mapping[str, Auditable], options: CompareOptions, out: str | Path | None
) -> Comparison:
    folder = new_output_folder("compare") if out is None else Path(out)
    if not any(folder.glob("*/*/readings")):
        require_none_of([*RESULTS, "verify.csv"], folder)
    comparison = compare(auditor, candidates, options, folder)
    hosts.on_first(lambda: comparison.save(folder))
    return comparison
