"""p(c | x) beside p(c | y): what an image shows that its class makes unlikely (Sec. 3.4)."""

from collections.abc import Sequence

from ecdm_jax.errors import InputError
from ecdm_jax.tasks.concepts import Instruction, concepts
from ecdm_jax.tasks.interpret import Inspection, Picture, interpret
from ecdm_jax.tasks.results import Diagnosis, Disagreement, Interpretation, Probabilities

UNLIKELY = 0.15  # a class that shows something more often than this merely varies


def disagreements(observed: Probabilities, expected: Probabilities, unlikely: float = UNLIKELY) -> list[Disagreement]:
    pairs = (Disagreement(name, observed[name], expected[name]) for name in expected)
    return sorted((pair for pair in pairs if pair.chance < unlikely), key=lambda pair: -pair.gap)


def diagnose(reading: Interpretation, expected: Probabilities, unlikely: float = UNLIKELY) -> Diagnosis:
    """Nothing is flagged in an image on which the reader abstained."""
    flagged = [] if reading.abstained else disagreements(reading.concepts, expected, unlikely)
    return Diagnosis(**vars(reading), expected=expected, disagreements=flagged)


def debug(
    inspection: Inspection,
    images: Sequence[Picture] | None,
    instruction: Instruction,
    count: int,
    seed: int,
    unlikely: float,
) -> list[Diagnosis]:
    if not 0 <= unlikely <= 0.5:
        raise InputError(f"The threshold for unlikely is {unlikely}, but must be from 0 to 0.5.")
    trained, readings = inspection.trained, interpret(inspection, images, instruction, count, seed)
    expected = {
        name: concepts(trained, instruction if name is None else Instruction.of(trained, name), ()).concepts
        for name in {reading.class_name for reading in readings}
    }
    return [diagnose(reading, expected[reading.class_name], unlikely) for reading in readings]
