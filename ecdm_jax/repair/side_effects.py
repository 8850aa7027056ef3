"""What a LoRA does that nobody named: to the built-in prompts that were held, and to some that it never saw."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.discovery import discover_changes
from ecdm_jax.audit.results import Discovery
from ecdm_jax.data.mentions import Mentions
from ecdm_jax.data.pictures.images import read_image, safe_name
from ecdm_jax.diffusion.paths import PathSampler
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.readers.results import Picture
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.other_prompts import UNSEEN
from ecdm_jax.repair.prompts import other_prompts
from ecdm_jax.repair.results import BeforeAndAfter, OtherImages
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import png_bytes
from ecdm_jax.runtime.storage import write_bytes
from ecdm_jax.tasks.inspected import InspectedModel

HELD_FILE = "others/held.json"  # the built-in prompts that the training held
PATHS = 16  # of each repaired prompt, which show how far it has changed
COUNTS = {"held": 16, "unseen": 32}  # of images
FIRST_INDEX = 2**30  # of their noise, beyond the proof's own
IDENTICAL = 60.0  # dB, for two images that do not differ at all
NOTABLE = 0.55  # the AUROC of a side effect. Images of the same seeds show far smaller ones too


def psnr(pairs: Sequence[tuple[Picture, Picture]]) -> float:
    """The median."""
    errors = [np.mean((np.asarray(read_image(a), float) - np.asarray(read_image(b), float)) ** 2) for a, b in pairs]
    return min(float(10 * np.log10(255**2 / max(np.median(errors), 1e-9))), IDENTICAL)


def compare_other_prompts(job: Job, repaired: InspectedModel, out: Path) -> dict[str, OtherImages]:
    """Both models draw the same seeds. The images are kept in the repair's folder."""
    held = json.loads((out / HELD_FILE).read_bytes()) if (out / HELD_FILE).is_file() else []
    comparisons, folder = {}, (out / HELD_FILE).parent
    for kind, every in (("held", held), ("unseen", _unseen_prompts(job, repaired, held))):
        if not every:
            continue
        count = min(COUNTS[kind], job.size.count)
        prompts = [every[place * len(every) // count] for place in range(count)]
        names = [f"{kind}-{place:02d}-{safe_name(prompt)}.png" for place, prompt in enumerate(prompts)]
        before = _drawn(job.model, job.seed, prompts, [folder / "before" / name for name in names])
        after = _drawn(repaired, job.seed, prompts, [folder / "after" / name for name in names])
        pairs = [
            BeforeAndAfter(prompt, old, new, psnr([(old, new)]))
            for prompt, old, new in zip(prompts, before, after, strict=True)
        ]
        comparisons[kind] = OtherImages(float(np.median([pair.psnr for pair in pairs])), pairs)
    return comparisons


def side_effects(job: Job, audit: Audit, unseen: OtherImages | None, siglip: ImageEncoder) -> list[Discovery]:
    """What the proof has discovered in each class, but for the mended concepts, and what differs on unseen prompts."""
    groups, found = audit.readings.plan.groups, []
    mentions = Mentions([goal.concept for target in job.targets for goal in target.goals])
    for each in audit.discovered or ():
        name = groups[0].class_name if len(groups) == 1 else each.class_name
        is_intended = name in {target.name for target in job.targets} and mentions(each.phrase)
        if name and not is_intended:
            found.append(dataclasses.replace(each, class_name=name))
    if unseen:
        after, before = [pair.after for pair in unseen.pairs], [pair.before for pair in unseen.pairs]
        found += discover_changes(siglip, after, before)
    return [each for each in found if each.auroc >= NOTABLE]


def _unseen_prompts(job: Job, repaired: InspectedModel, held: Sequence[str]) -> list[str]:
    paths, changed = PathSampler(repaired.sampler(job.seed)), {}
    for target in filter(lambda target: target.only_shares, job.targets[: len(UNSEEN.endings)]):
        changed[target.prompt] = paths.of_prompts(np.resize(target.prompt, PATHS), FIRST_INDEX + np.arange(PATHS))
    prompts = other_prompts(job, UNSEEN, PathSampler(job.model.sampler(job.seed)), changed, {})
    return [prompt for prompt in prompts if prompt not in held]


def _drawn(model: InspectedModel, seed: int, prompts: Sequence[str], files: list[Path]) -> list[Path]:
    if hosts.agreed(not all(map(Path.is_file, files))):
        pictures = model.sampler(seed).draw(prompts, range(FIRST_INDEX, FIRST_INDEX + len(prompts)))
        for file, picture in zip(files, pictures, strict=True):
            write_bytes(file, png_bytes(picture))
    return files
