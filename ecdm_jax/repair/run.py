"""Teach a model's plain prompts what a teacher knows, as a LoRA, and hold its other prompts as they are."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError, safe_open

from ecdm_jax.diffusion.paths import PathSampler
from ecdm_jax.errors import InputError, Occupied
from ecdm_jax.readers.external import prepare
from ecdm_jax.readers.thresholds import Thresholds, with_thresholds
from ecdm_jax.repair.closed_form import closed_form_lora
from ecdm_jax.repair.distilling import distil
from ecdm_jax.repair.editing import ATTEMPTS, Edited
from ecdm_jax.repair.examples import TrainingSet
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.other_prompts import HELD
from ecdm_jax.repair.prompts import asking_prompts, named_prompts, other_prompts, wordings_of
from ecdm_jax.repair.proof import prove
from ecdm_jax.repair.redrawing import Redrawn
from ecdm_jax.repair.results import Repair
from ecdm_jax.repair.side_effects import HELD_FILE
from ecdm_jax.repair.targets import Target
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import check_folder, json_bytes
from ecdm_jax.runtime.storage import digest, write_bytes
from ecdm_jax.tasks.steering import TRIED, Steerer
from ecdm_jax.training.train import exclusive
from ecdm_jax.weights.lora import LoraParams

log = logging.getLogger(__name__)

LORA_FILE = "repair.safetensors"
ID = "ecdm_repair"  # in its header, so that a finished repair is known without its training folder
THRESHOLDS = "ecdm_thresholds"  # there too, so that the proof counts as the training did
TEACHER_STREAM = 2**30  # added to the proof's seed, so that training never sees the proof's noise
HOLDING_BESIDE_MIXED = 4  # times the usual weight. Such a share changes few images, and many neighbours are held
MOST_HELD = 512  # images of the prompts that the user or the run has named


def repair(job: Job, out: Path) -> Repair:
    """Writes out/repair.safetensors, and audits it in out/audit. The same call resumes."""
    check_folder(out)
    _require_room(job, out)
    with exclusive(out / "training"):
        if hosts.agreed(not (out / LORA_FILE).exists()):
            write_bytes(out / LORA_FILE, lora_file(job, *train_lora(job, out / "training")))
        hosts.wait()
        thresholds = json.loads(_header(out / LORA_FILE).get(THRESHOLDS, "{}"))
        return prove(dataclasses.replace(job, auditor=job.auditor.with_thresholds(thresholds)), out / LORA_FILE)


def train_lora(job: Job, folder: Path) -> tuple[LoraParams, Thresholds]:
    readings = 2 * job.config.pictures * (1 + ATTEMPTS) * (1 + job.config.corrections)  # at most, of one prompt
    prepare(job.auditor.reader, [target.prompt for target in job.targets] * readings)
    paths = PathSampler(job.model.sampler((job.seed + TEACHER_STREAM) % 2**31))
    steerer = Steerer(paths, job.auditor.reader, folder.parent)
    every = [_training_set(job, steerer, target) for target in job.targets]
    if not (sets := [each for each in every if each.can_teach]):
        raise InputError("Nothing is left that can be taught, so there is no LoRA.")
    named = named_prompts(job) + [text for each in every if not each.can_teach for text in wordings_of(each.target)]
    write_bytes(folder / "repair.json", json_bytes({"id": _identity(job)}))
    thresholds = {each.target.prompt: each.thresholds for each in every if each.thresholds}
    if job.config.method == "closed-form":
        return _closed_form(job, [each.target for each in sets], named), thresholds

    changed = {each.target.prompt: each.images().paths for each in sets if each.target.only_shares}
    others, config = other_prompts(job, HELD, paths, changed, asking_prompts(job, sets)), job.config
    write_bytes(folder.parent / HELD_FILE, json_bytes(others))
    if all(target.only_shares and target.mixed for target in job.targets):
        config = dataclasses.replace(config, hold_weight=HOLDING_BESIDE_MIXED * config.hold_weight)
    steerer = dataclasses.replace(steerer, reader=with_thresholds(steerer.reader, thresholds))
    return distil(steerer, sets, _held_images(job, named, others), config, job.seed, folder), thresholds


def _training_set(job: Job, steerer: Steerer, target: Target) -> TrainingSet:
    """What cannot be taught is said at once. It is refused if the user has asked for that very share."""
    prompts, count = [text for text in wordings_of(target) if text not in job.keep], job.config.pictures
    images: TrainingSet
    if job.prior and not target.only_shares:
        images = Redrawn(steerer, job.prior, target, prompts, TRIED if job.config.method == "closed-form" else count)
    else:
        images = Edited(steerer, job.teacher, target, prompts, 2 * count if target.mixed else count)
    for obstacle in images.obstacles.values():
        if not job.from_audit:
            raise InputError(obstacle)
        log.warning(obstacle)
    return images


def _held_images(job: Job, named: Sequence[str], others: Sequence[str]) -> list[str]:
    """The prompt of each. One that is kept or proved gets many, and each of the `others` one or two."""
    pictures = job.config.pictures
    count = min(max(2 * pictures if job.preserved else pictures // 4, len(set(named))), MOST_HELD)
    each = 2 if any(target.only_shares for target in job.targets) else 1
    return np.resize(named, count).tolist() + np.resize(others, each * min(len(others), pictures)).tolist()


def _closed_form(job: Job, targets: list[Target], preserved: list[str]) -> LoraParams:
    """Towards D_c(c), for each class's likeliest c."""
    assert job.prior, "a repair from words has only stated shares, which need training"
    concepts, model = job.prior.model, job.model.backbone
    rates = np.array([list(job.prior.rates(x.instruction, x.shares).values()) for x in targets], np.float32)
    wanted = np.asarray(concepts.context(concepts.space.harden(jax.device_put(rates))))
    edited, others = model.embed([x.prompt for x in targets]), model.embed(list(dict.fromkeys(preserved)))
    return closed_form_lora(model.unet, edited, wanted, others, job.config.hold_weight)


def lora_file(job: Job, lora: LoraParams, thresholds: Thresholds) -> bytes:
    findings = [
        {
            "class": x.name,
            "prompt": x.prompt,
            "concept": goal.concept,
            "low": goal.expectation.low,
            "high": goal.expectation.high,
        }
        for x in job.targets
        for goal in x.goals
    ]
    header = {"ecdm_findings": json.dumps(findings), THRESHOLDS: json.dumps(thresholds), ID: _identity(job)}
    return job.model.backbone.lora_file(lora, job.model.title, header)


def _header(lora: Path) -> dict[str, str]:
    return safe_open(lora, "numpy").metadata() or {}


def _identity(job: Job) -> str:
    """Changes whenever the LoRA or its proof's images would."""
    model, config = job.model, dataclasses.replace(job.config, accumulate=None, checkpoint_every=1)
    count = None if job.size.in_rounds else job.size.count  # a proof in rounds may go on with a higher limit
    drawing: list[Any] = [repr(model.sampling), model.negative_prompt, job.seed, count]
    targets = [(x.prompt, x.shares, x.only_shares, [goal.concept for goal in x.goals]) for x in job.targets]
    prompts = [x.prompt for x in job.preserved], job.wordings
    return digest([model.backbone.key, job.auditor.reader.key, drawing, targets, prompts, repr(config)])


def _require_room(job: Job, out: Path) -> None:
    record, identity = out / "training" / "repair.json", _identity(job)
    ours = record.is_file() and record.read_bytes() == json_bytes({"id": identity})
    with contextlib.suppress(OSError, SafetensorError):
        ours |= _header(out / LORA_FILE).get(ID) == identity
    taken = (out / LORA_FILE, out / "repair.html", out / "audit", out / "others", out / "training" / "checkpoints")
    if not ours and (found := next(filter(Path.exists, taken), None)):
        raise Occupied(f"{found} exists, and is not of this repair. Choose another `out`.")
