"""A user's function as the generator: a pipeline of another framework, or the client of an API."""

import dataclasses
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from ecdm_jax.audit.grouping import by_what_was_asked
from ecdm_jax.audit.readings import Entry, Group, Plan
from ecdm_jax.audit.sources import Source, picture_name
from ecdm_jax.audit.store import Store
from ecdm_jax.data.images import Images, each_source, read_image
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.runtime.outputs import png_bytes
from ecdm_jax.runtime.storage import cache_folder, digest, write_bytes

Draw = Callable[[list[str], list[int]], Images]

MOST_PICTURES = 1_000_000


@dataclasses.dataclass(frozen=True)
class Drawing:
    """`count` pictures for each group. Seeds count up from `seed`, through the prompts in alphabetical order."""

    count: int
    seed: int
    batch_size: int
    out: Path

    def __post_init__(self) -> None:
        for name, lowest in (("count", 1), ("seed", 0), ("batch_size", 1)):
            if (value := getattr(self, name)) < lowest:
                raise InputError(f"{name} is {value}, but must be at least {lowest}.")


def scratch_folder() -> Path:
    """For an audit of a function that was given no folder. Its pictures may have cost money, so they go to disk."""
    return cache_folder() / "audits" / uuid.uuid4().hex[:12]


def function_pictures(
    draw: Draw, base: Plan, reader: ConceptReader, drawing: Drawing, folder: str = "images", adherence: bool = False
) -> Source:
    """`base` has a group for each prompt. With `adherence`, they give way to the concepts that the prompts name."""
    name, count = f"the function {getattr(draw, '__name__', type(draw).__name__)}", drawing.count
    if len(base.groups) * count > MOST_PICTURES:
        raise InputError(f"That makes {len(base.groups) * count:,} pictures, and the limit is {MOST_PICTURES:,}.")
    if Store(drawing.out).holds_audit:
        earlier = Store(drawing.out).load()[folder != "images"]
        if earlier and earlier.plan.keeps_pictures and earlier.plan.source != name:
            raise InputError(f"{drawing.out} already holds pictures from {earlier.plan.source}. Choose another `out`.")
    entries, places = [], {prompt: i for i, prompt in enumerate(sorted(str(x.prompt) for x in base.groups))}
    for index in range(len(base.groups) * count):
        group = base.groups[index // count]
        seed = drawing.seed + places[str(group.prompt)] * count + index % count
        key = digest([folder, group.prompt, seed])[:12]
        file = picture_name(folder, index, key, group, f"seed{seed}")
        entries.append(Entry(file, key, index // count, None, group.prompt, seed, index))
    plan = dataclasses.replace(base, source=name, entries=entries, keeps_pictures=True)
    if adherence:
        ungrouped = [dataclasses.replace(entry, group=0) for entry in entries]
        plan = by_what_was_asked(dataclasses.replace(plan, groups=[Group(None)], entries=ungrouped))
        if plan.set_aside:
            idle = next(entry.prompt for entry in entries if entry.name == plan.set_aside[0].image)
            raise InputError(f"The prompt {idle!r} names none of the concepts, so its adherence cannot be tested.")
    return Source(name, plan, reader, _SavingGenerator(draw, entries, drawing))


@dataclasses.dataclass(frozen=True)
class _SavingGenerator:
    """Saves each call's pictures at once, and never asks for one that is saved."""

    function: Draw
    entries: list[Entry]
    drawing: Drawing

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Path]:
        out, size = self.drawing.out, self.drawing.batch_size
        entries = [self.entries[index] for index in seeds]
        lacking = [entry for entry in entries if not (out / entry.name).exists()]
        try:
            for start in range(0, len(lacking), size):
                self._call(lacking[start : start + size])
        except BaseException as error:
            error.add_note(f"The pictures drawn so far are saved. To go on, repeat the call with out={str(out)!r}.")
            raise
        return [out / entry.name for entry in entries]

    def _call(self, entries: list[Entry]) -> None:
        pictures = each_source(self.function([str(x.prompt) for x in entries], [x.seed or 0 for x in entries]))
        if len(pictures) != len(entries):
            raise InputError(
                f"The function was given {len(entries)} prompt(s), and returned {len(pictures)} picture(s)."
            )
        for entry, picture in zip(entries, pictures, strict=True):
            write_bytes(self.drawing.out / entry.name, png_bytes(read_image(picture)))
