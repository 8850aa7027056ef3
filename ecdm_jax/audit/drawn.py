"""One of our own models as the source of an audit's images."""

import dataclasses
import logging
import math
from collections.abc import Sequence

from ecdm_jax.audit.grouping import asking_for_concepts
from ecdm_jax.audit.readings import Entry, Group, Plan
from ecdm_jax.audit.rounds import SampleSize
from ecdm_jax.audit.sources import Generator, Source, picture_name
from ecdm_jax.config import Model, Sampling
from ecdm_jax.errors import MAX_IMAGES, InputError, check_draws
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.runtime.storage import digest

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 4  # that each host draws between two saves
MANY = 1_000  # images, from which on the cost is announced
PNG_BYTES = 1.7  # for a pixel of a photograph


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeededModel:
    """A generator whose images are decided by these fields, a prompt and an index."""

    name: str  # as the user gave it
    title: str  # with no absolute path
    key: str  # changes with its weights
    generator: Generator
    batch_size: int
    model: Model
    sampling: Sampling
    seed: int
    size: tuple[int, int]
    negative_prompt: str


def model_pictures(
    model: SeededModel, base: Plan, reader: ConceptReader, size: SampleSize, folder: str, adherence: bool = False
) -> Source:
    """As `function_pictures`. The images are kept in this sub-folder of the audit."""
    _announce_cost(model, len(base.groups), size)
    size.require_within_limit(len(base.groups))
    check_draws(len(base.groups) * size.at_first, model.seed)
    drawing = {**dataclasses.asdict(model.sampling), "seed": model.seed, "negative_prompt": model.negative_prompt}
    entries, (places, total) = [], _places(base.groups, base.vocabulary.classes)
    for number, (group, place) in enumerate(zip(base.groups, places, strict=True)):
        for index in (size.index(place, total, each) for each in range(size.count)):
            key = digest([model.key, drawing, group.prompt, index])[:12]
            name = picture_name(folder, index, key, group, f"seed{model.seed}")
            entries.append(Entry(name, key, number, None, group.prompt, model.seed, index))
    provenance = dataclasses.replace(
        base.provenance,
        model=model.model,
        sampling=model.sampling,
        seed=model.seed,
        size=model.size,
        negative_prompt=model.negative_prompt,
    )
    plan = dataclasses.replace(
        base, source=model.title, entries=entries, provenance=provenance, keeps_pictures=True, in_rounds=size.in_rounds
    )
    if adherence:
        plan = asking_for_concepts(plan)
    return Source(model.name, plan, reader, model.generator, BATCHES_AT_ONCE * model.batch_size)


def _announce_cost(model: SeededModel, prompts: int, size: SampleSize) -> None:
    """Of the first round, if it is large."""
    images = prompts * size.at_first
    cost = (
        f"{prompts:,} prompt(s) take {'at least ' if size.in_rounds else ''}{images:,} images from {model.title}: "
        f"{2 * model.sampling.steps * images:,} passes of its UNet, and about "
        f"{images * PNG_BYTES * math.prod(model.size) / 1e6:,.0f} MB of disk."
    )
    if images > MAX_IMAGES:
        raise InputError(f"{cost} The limit is {MAX_IMAGES:,} images. Give fewer prompts, or a lower `count`.")
    if images >= MANY:
        log.warning(cost)


def _places(groups: Sequence[Group], classes: Sequence[str]) -> tuple[list[int], int]:
    """An image's noise follows its class's place among all classes, and not in `groups`. Also how many there are."""
    if groups[0].asked:  # always all of the concepts, in their order
        return list(range(len(groups))), len(groups)
    names = [*classes, *sorted({str(group.class_name) for group in groups} - {*classes})]
    places = {name: place for place, name in enumerate(names)}
    return [places[str(group.class_name)] for group in groups], len(names)
