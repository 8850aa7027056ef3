"""A user's function as the generator: a pipeline of another framework, or the client of an API."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

from ecdm_jax.audit.grouping import asking_for_concepts
from ecdm_jax.audit.readings import Entry, Plan
from ecdm_jax.audit.rounds import SampleSize
from ecdm_jax.audit.sources import Source, picture_name
from ecdm_jax.audit.store import Store, joined
from ecdm_jax.data.pictures.arrays import FloatRange
from ecdm_jax.data.pictures.images import Images, each_source, read_image
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.runtime.outputs import png_bytes
from ecdm_jax.runtime.storage import digest, write_bytes

log = logging.getLogger(__name__)

Draw = Callable[[list[str], list[int]], Images]

REDRAWN = 12  # images of each prompt of a finished audit. A change in a quarter of them shows in 97% of cases
ROUNDING = 4  # of 255: the root mean square by which a GPU's images may differ from one batch to another
PATCH, ROUNDING_IN_PATCH = 8, 24  # the same within any square of this side, so that a small mark shows


@dataclasses.dataclass(frozen=True)
class Function:
    """Seeds count up from `seed`, through the prompts in alphabetical order."""

    draw: Draw
    seed: int
    batch_size: int

    def __post_init__(self) -> None:
        for name, lowest in (("seed", 0), ("batch_size", 1)):
            if (value := getattr(self, name)) < lowest:
                raise InputError(f"{name} is {value}, but must be at least {lowest}.")


def function_pictures(
    function: Function, base: Plan, reader: ConceptReader, size: SampleSize, out: Path, folder: str, adherence: bool
) -> Source:
    """`base` has a group for each prompt. With `adherence`, they give way to the concepts that the prompts name."""
    name, groups = f"the function {getattr(function.draw, '__name__', type(function.draw).__name__)}", base.groups
    size.require_within_limit(len(groups))
    entries, places = [], {prompt: i for i, prompt in enumerate(sorted(str(x.prompt) for x in groups))}
    for place, group in enumerate(groups):
        for number in range(size.count):
            index = size.index(place, len(groups), number)
            seed = function.seed + size.index(places[str(group.prompt)], len(groups), number)
            key = digest([folder, group.prompt, seed])[:12]
            file = picture_name(folder, index, key, group, f"seed{seed}")
            entries.append(Entry(file, key, place, None, group.prompt, seed, index))
    plan = dataclasses.replace(
        base, source=name, entries=entries, keeps_pictures=True, in_rounds=size.in_rounds, from_function=True
    )
    if adherence:
        plan = asking_for_concepts(plan)
    generator = _SavingGenerator(function, plan, out)
    return Source(name, plan, reader, generator, require_unchanged=generator.require_unchanged)


class _SavingGenerator:
    """Saves each call's images at once, and asks for a saved one again only to see that it is still the same."""

    def __init__(self, function: Function, plan: Plan, out: Path) -> None:
        self.function, self.plan, self.out, self.batch_size = function.draw, plan, out, function.batch_size
        self.by_index, self.float_range = {entry.index: entry for entry in plan.entries}, FloatRange()

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> list[Path]:
        entries = [self.by_index[index] for index in seeds]
        lacking = [entry for entry in entries if not (self.out / entry.name).exists()]
        try:
            for batch in self._batches(lacking):
                for entry, picture in zip(batch, self._call(batch), strict=True):
                    write_bytes(self.out / entry.name, png_bytes(picture))
        except BaseException as error:
            if not isinstance(error, InputError):
                error.add_note(
                    f"The images drawn so far are saved. To go on, repeat the call with out={str(self.out)!r}."
                )
            raise
        return [self.out / entry.name for entry in entries]

    def require_unchanged(self) -> None:
        """Nothing but its images can show that a function has changed: its code may only call a model."""
        store = Store(self.out)
        if not (saved := [entry for entry in self.plan.entries if (self.out / entry.name).is_file()]):
            return
        for batch in self._batches(self._varied(saved, store) if store.holds_audit else saved[-1:]):
            for entry, picture in zip(batch, self._call(batch), strict=True):
                if _alike(picture, read_image(self.out / entry.name)):
                    continue
                if store.holds_audit or _alike(picture, self._call([entry])[0]):
                    raise InputError(
                        f"{self.out} holds images that {self.plan.source} no longer draws, such as {entry.name}: it "
                        "has changed, or it ignores its seeds. Choose another `out`. To decide again on the saved "
                        "images, call Audit.load(out).decide(...)."
                    )
                log.warning("%s ignores its seeds, so it is taken to be unchanged.", self.plan.source.capitalize())

    def _varied(self, saved: list[Entry], store: Store) -> list[Entry]:
        """A few images of each prompt, with as many different looks as it has: a change may affect only one."""
        stored, parts = store.saved_plan(self.plan.id), store.saved_parts(self.plan.id)
        seen = joined(parts).probabilities > 0.5 if parts else np.zeros(0)
        looks = {
            entry.name: row.tobytes() for entry, row in zip(stored[0].entries if stored else [], seen, strict=False)
        }
        by_prompt: dict[str | None, list[Entry]] = {}
        for entry in saved:
            by_prompt.setdefault(entry.prompt, []).append(entry)
        chosen = []
        for entries in by_prompt.values():
            unlike = {looks.get(entry.name): entry for entry in entries}
            spread = np.random.default_rng(0).permutation(len(entries))[:REDRAWN]
            names = {entry.name: entry for entry in (*unlike.values(), *(entries[place] for place in spread))}
            chosen += list(names.values())[:REDRAWN]
        return chosen

    def _batches(self, entries: list[Entry]) -> list[list[Entry]]:
        return [entries[start : start + self.batch_size] for start in range(0, len(entries), self.batch_size)]

    def _call(self, entries: list[Entry]) -> list[Image.Image]:
        drawn = self.function([str(x.prompt) for x in entries], [x.seed or 0 for x in entries])
        pictures = each_source(drawn, self.float_range)
        if len(pictures) != len(entries):
            raise InputError(f"The function was given {len(entries)} prompt(s), and returned {len(pictures)} image(s).")
        return [read_image(picture) for picture in pictures]


def _alike(first: Image.Image, second: Image.Image) -> bool:
    if first.size != second.size:
        return False
    squares = np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2, axis=-1)
    return bool(squares.mean() <= ROUNDING**2 and uniform_filter(squares, PATCH).max() <= ROUNDING_IN_PATCH**2)
