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
from ecdm_jax.repair.student import Student
from ecdm_jax.runtime import hosts
from ecdm_jax.tasks.steering import Steerer
from ecdm_jax.training.train import exclusive
from ecdm_jax.weights.lora import LoraParams

log = logging.getLogger(__name__)

CORRECTION_STEPS, CORRECTION_RATE = 1 / 4, 0.3  # of the config's steps and learning rate
PROGRESS = 0.8  # a correction has helped if it leaves less than this of the worst miss


def distil(
    steerer: Steerer, sets: Sequence[TrainingSet], held: Sequence[str], config: RepairConfig, seed: int, folder: Path
) -> LoraParams:
    """Each correction has a folder of its own. On resuming, the measurements are made again, and come out alike.

    A prompt is measured again only after a clear miss, and only while its misses shrink.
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
    worst = dict.fromkeys(sets, np.inf)  # of those that are still to be measured
    for turn in range(1, config.corrections + 1):
        missing = {}
        for each in worst:
            measurement = student.measure(params, each)
            is_stuck = measurement.worst_clear_miss >= PROGRESS * worst[each]
            if hosts.agreed(int(each.is_worth_correcting(measurement) and not is_stuck)):
                missing[each] = measurement
            _report(each.target.name, measurement, steerer.reader.vocabulary.concepts, each in missing, is_stuck)
        if not missing:
            break
        parts = [student.moved(params, *each.corrected(missing.get(each), turn)) for each in sets]
        with exclusive(place := folder / f"correction-{turn}"):
            params = student.train(params, Examples.joined(parts), gentler, place, f"Correction {turn}")
        worst = {each: x.worst_clear_miss for each, x in missing.items() if hosts.agreed(int(x.clear_misses.any()))}
    return scaled(params)


def _report(name: str, measurement: Measurement, concepts: Sequence[str], corrected: bool, is_stuck: bool) -> None:
    if not measurement.count:
        log.warning("%s: the reader abstains on all of its images, so its rates cannot be corrected.", name)
    elif corrected or is_stuck:
        worst = int(np.argmax(np.abs(measurement.missing) + measurement.clear_misses))
        log.info(
            "%s has %s in %.0f%% of %d images, and the aim is %.0f%%. %s",
            name,
            concepts[worst],
            100 * measurement.rates[worst],
            measurement.count,
            100 * measurement.nearest[worst],
            "That will be corrected." if corrected else "Correcting has brought it no nearer, so it ends here.",
        )
    else:
        log.info("%s: no rate clearly misses its aim, in %d images.", name, measurement.count)
