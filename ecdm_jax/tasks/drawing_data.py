"""The backbone draws a run's training images, with the concepts asked for independently of each other."""

import dataclasses
import logging
from pathlib import Path

import numpy as np

from ecdm_jax.config import Config, Drawn, Model
from ecdm_jax.data.datasets.drawn import Requests, requests_of
from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.data.wordings import given_wordings, require_prompt_kept
from ecdm_jax.diffusion.paths import PathSampler
from ecdm_jax.errors import InputError
from ecdm_jax.readers.pixels import PixelReader, pixel_encoders
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import check_folder, json_bytes, png_bytes
from ecdm_jax.runtime.progress import progress
from ecdm_jax.runtime.storage import digest, write_bytes
from ecdm_jax.tasks.inspected import InspectedModel, open_backbone
from ecdm_jax.tasks.steering import TRIED, Steerer
from ecdm_jax.tasks.teachers import Changes, Teacher, WrittenTeacher

log = logging.getLogger(__name__)

RECORD = "drawn.json"
BATCHES_AT_ONCE = 4  # between two saves


def with_drawn_images(config: Config, data: Drawn, out: Path) -> Config:
    """The config, with the folder of its images. Those that the folder lacks are drawn."""
    if not (data.prompts and data.concept):
        raise InputError('Say what to draw with `data.prompts`, and name the concepts with `data.concept`, as "a hat".')
    folder = Path(data.path or out / "images").expanduser().resolve()
    data = dataclasses.replace(data, path=str(folder), prompt_template=data.template)
    vocabulary = parse_concepts(data.concept)
    wordings, requests = given_wordings(data.wording, vocabulary), requests_of(data, vocabulary)
    require_prompt_kept(wordings, data.prompts)
    model = Model(
        config.backbone, config.backbone_lora, (), config.backbone_config, config.prediction_type, config.clip_skip
    )
    backbone = open_backbone(model, config.precision)
    size, sampling = backbone.image_size(data.image_size), config.sampling.or_guidance(backbone.usual_sampling.guidance)
    identity = [
        backbone.key,
        size,
        sampling.guidance,
        data.seed,
        data.count,
        data.prompts,
        data.concept,
        wordings,
    ]
    record = json_bytes({"id": digest(identity)})
    _require_room(folder, record)
    if hosts.agreed(not all(map(Path.is_file, requests.files))):
        encoders = pixel_encoders(data.encoder or config.calibration.encoders, False, "data.encoder")
        paths = PathSampler(InspectedModel(backbone, sampling, "{}").sampler(data.seed, size))
        steerer = Steerer(paths, PixelReader(vocabulary, data.subject_noun, encoders), out)
        indices = paths.new_indices(data.count)
        advice = (
            "If the model does not draw it, give a prompt that does with `data.wording`. If the reader does not see "
            "it, name it in other words."
        )
        teacher, level = _tried(steerer, WrittenTeacher(vocabulary, backbone.tokenize, wordings, advice=advice), data)
        write_bytes(folder / RECORD, record)
        _draw(steerer, teacher, level, requests, indices)
    return dataclasses.replace(config, data=data)


def _require_room(folder: Path, record: bytes) -> None:
    is_ours = (folder / RECORD).is_file() and (folder / RECORD).read_bytes() == record
    if not is_ours and folder.is_dir() and any(folder.iterdir()):
        raise InputError(
            f"{folder} holds other files, or images that were drawn with other settings. "
            "Choose another `out` or `data.path`."
        )
    if not is_ours:
        check_folder(folder)


def _tried(steerer: Steerer, teacher: Teacher, data: Drawn) -> tuple[Teacher, int]:
    """With a wording for each concept. The level is the highest that any of them needs."""
    vocabulary, prompts, levels = steerer.reader.vocabulary, np.resize(data.prompts, TRIED), []
    for group in vocabulary.traits:
        for k in group:
            name, wanted = vocabulary.concepts[k], np.zeros((TRIED, len(vocabulary.concepts)), bool)
            named = wanted.copy()
            wanted[:, k], named[:, group] = True, True
            trial = steerer.best_trial(teacher, name, Changes(prompts, wanted, named), steerer.paths.new_indices(TRIED))
            if problem := steerer.why_unusable(trial, data.prompts[0], name, True):
                raise InputError(problem)
            teacher = trial.teacher
            levels.append(trial.level)
    return teacher, max(levels)


def _draw(steerer: Steerer, teacher: Teacher, level: int, requests: Requests, indices: np.ndarray) -> None:
    """Every image is steered towards the concepts that it is to have, and away from the others."""
    changes = Changes(requests.prompts, requests.wanted, np.ones_like(requests.wanted))
    at_once = BATCHES_AT_ONCE * steerer.paths.sampler.batch_size * hosts.count()
    with progress("Drawing the training images", len(indices)) as advance:
        for rows in np.split(np.arange(len(indices)), range(at_once, len(indices), at_once)):
            if hosts.agreed(not all(requests.files[row].is_file() for row in rows)):
                pictures = steerer.paths.pictures(steerer.draw(teacher, changes.rows(rows), indices[rows], level))
                for row, picture in zip(rows, pictures, strict=True):
                    write_bytes(requests.files[row], png_bytes(picture))
            advance(len(rows))
