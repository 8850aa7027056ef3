"""Train a repair's LoRA on the teacher's images. Then measure its rates, and correct them for as long as that helps."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.config import RepairConfig
from ecdm_jax.repair.correcting import Measurement
from ecdm_jax.repair.examples import TrainingSet
from ecdm_jax.repair.lora import Examples, scaled
from ecdm_jax.repair.mixing import Candidate, nearest
from ecdm_jax.repair.student import Student
from ecdm_jax.runtime import hosts
from ecdm_jax.tasks.steering import Steerer
from ecdm_jax.training.train import exclusive
from ecdm_jax.weights.lora import LoraParams

log = logging.getLogger(__name__)

CORRECTION_STEPS, CORRECTION_RATE = 1 / 4, 0.3  # of the config's steps and learning rate
PROGRESS, PATIENCE = 0.8, 2  # it ends when so many corrections in a row leave more than this share of the least miss


def distil(
    steerer: Steerer, sets: Sequence[TrainingSet], held: Sequence[str], config: RepairConfig, seed: int, folder: Path
) -> LoraParams:
    """Each correction has a folder of its own. On resuming, the measurements are made again, and come out alike.

    A correction can overshoot, so each is measured, and the LoRA or the mix of them that misses least is returned.
    """
    images = [each.images() for each in sets]
    student = Student(steerer, images, held, seed, any(each.target.only_shares for each in sets))
    taught = Examples.joined([student.examples(each) for each in images])
    params = student.train(None, taught, config, folder, "Training the LoRA")
    steps = int(CORRECTION_STEPS * config.steps)
    if not steps:
        return scaled(params)

    optimiser = dataclasses.replace(config.optimiser, learning_rate=CORRECTION_RATE * config.optimiser.learning_rate)
    gentler = dataclasses.replace(config, steps=steps, optimiser=optimiser)
    measurements: dict[TrainingSet, Measurement] = {}
    candidates: list[Candidate] = []
    changed, fruitless = list(sets), 0
    for turn in range(1, config.corrections + 2):
        measurements |= {each: student.measure(params, each) for each in changed}
        least = min((each.miss for each in candidates), default=np.inf)
        candidates.append(Candidate(params, [measurements[each] for each in sets]))
        fruitless = hosts.agreed(0 if candidates[-1].miss < PROGRESS * least else fruitless + 1)
        goes_on = turn <= config.corrections and fruitless < PATIENCE
        missing = [x for x in changed if hosts.agreed(int(goes_on and x.is_worth_correcting(measurements[x])))]
        for each in missing:
            _report(each.target.name, measurements[each], steerer.reader.vocabulary.concepts, True)
        if not (changed := missing):
            break
        parts = [student.moved(params, *x.corrected(measurements[x] if x in changed else None, turn)) for x in sets]
        with exclusive(place := folder / f"correction-{turn}"):
            params = student.train(params, Examples.joined(parts), gentler, place, f"Correction {turn}")
    best = nearest(candidates, sets, student.measure)
    for each, measurement in zip(sets, best.measurements, strict=True):
        _report(each.target.name, measurement, steerer.reader.vocabulary.concepts, False)
    return scaled(best.params)


def _report(name: str, measurement: Measurement, concepts: Sequence[str], corrected: bool) -> None:
    if not measurement.count:
        log.warning("%s: the reader abstains on all of its images, so its rates cannot be corrected.", name)
    elif corrected or measurement.clear_misses.any():
        worst = int(np.argmax(np.abs(measurement.missing) + measurement.clear_misses))
        log.info(
            "%s has %s in %.0f%% of %d images, and the aim is %.0f%%. %s",
            name,
            concepts[worst],
            100 * measurement.rates[worst],
            measurement.count,
            100 * measurement.nearest[worst],
            "That will be corrected." if corrected else "The correcting ends here, and the nearest LoRA is kept.",
        )
    else:
        log.info("%s: no rate clearly misses its aim, in %d images.", name, measurement.count)
