"""Which concepts does a model get wrong? Draw many images, read them, and test each rate."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ecdm_jax.batching import in_batches
from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import concept_prompt
from ecdm_jax.errors import InputError
from ecdm_jax.metrics import Score
from ecdm_jax.tasks.concepts import Instruction, concepts
from ecdm_jax.tasks.debug import diagnose
from ecdm_jax.tasks.drawing import check_draws
from ecdm_jax.tasks.interpret import Inspection
from ecdm_jax.tasks.results import Audit, Interpretation, Probabilities, Rate
from ecdm_jax.tasks.verdicts import Test

CLEAR = 0.15  # an expectation is clear if it is at least this far from 0.5
ADHERENCE = 0.9  # a concept that is asked for by name should appear at least this often
MATCHING_EXAMPLES = 64


def audit(inspection: Inspection, class_names: list[str] | None, count: int, seed: int, adherence: bool) -> Audit:
    """`count` images for each class or, for `adherence`, for each concept asked for by name."""
    trained = inspection.trained
    cases = _concept_cases(inspection, class_names) if adherence else _class_cases(inspection, class_names)
    check_draws(count * len(cases), seed)
    scores = _reader_scores(inspection)
    readings = inspection.draw_and_interpret([y for y, _ in cases for _ in range(count)], seed)
    groups = [(y.class_name(trained), expected, readings[i * count :][:count]) for i, (y, expected) in enumerate(cases)]
    return Audit(
        model=inspection.model.id,
        method=inspection.method,
        variant=trained.config.variant,
        adherence=adherence,
        steps=inspection.sampling.steps,
        guidance=inspection.sampling.guidance,
        rates=assess(trained.vocabulary, scores, groups, ADHERENCE if adherence else 0.5),
        samples=[diagnose(reading, expected) for _, expected, group in groups for reading in group],
    )


def assess(
    vocabulary: Vocabulary,
    scores: Sequence[Score],
    groups: Sequence[tuple[str | None, Probabilities, Sequence[Interpretation]]],
    bar: float,
) -> list[Rate]:
    """A verdict on each expectation. Each group is a class's name, what is expected of it, and its images' readings."""
    pairs = sum(abs(value - 0.5) >= CLEAR for _, expected, _ in groups for value in expected.values())
    record, rates = dict(zip(vocabulary.concepts, scores, strict=True)), []
    for class_name, expected, readings in groups:
        seen = {name: sum(reading.concepts[name] > 0.5 for reading in readings) for name in vocabulary.concepts}
        for name, value in expected.items():
            test = Test(record[name], len(readings), max(pairs, 1), bar, should_be_above=value > 0.5)
            rate = _rate(test, class_name, name, value, seen[name])
            rivals = [c for group in vocabulary.groups if name in group for c in group if c != name and seen[c]]
            if rate.verdict == "finding" and test.should_be_above and rivals:
                rate = dataclasses.replace(rate, instead=max(rivals, key=seen.__getitem__))
            rates.append(rate)
    return rates


def _class_cases(inspection: Inspection, class_names: list[str] | None) -> list[tuple[Instruction, Probabilities]]:
    trained = inspection.trained
    if not trained.vocabulary.classes:
        raise InputError("This run has no classes to audit. Use --adherence, which asks for each concept by name.")
    instructions = dict.fromkeys(Instruction.of(trained, name) for name in class_names or trained.vocabulary.classes)
    return [(instruction, concepts(trained, instruction, ()).concepts) for instruction in instructions]


def _concept_cases(inspection: Inspection, class_names: list[str] | None) -> list[tuple[Instruction, Probabilities]]:
    if class_names:
        raise InputError("--adherence asks for concepts, not classes: leave out --class.")
    subject = inspection.prompt(Instruction())
    names = inspection.trained.vocabulary.concepts
    return [(Instruction(prompt=concept_prompt(subject, name)), {name: 1.0}) for name in names]


def _rate(test: Test, class_name: str | None, concept: str, expected: float, count: int) -> Rate:
    reason = None
    clear = abs(expected - 0.5) >= CLEAR
    if clear and test.fails(count):
        verdict = "finding"
    elif reason := test.blind_because():
        verdict = "cannot tell"
    else:
        verdict = "no finding" if clear else "varies"
    low, high = test.interval(count)
    return Rate(
        class_name=class_name,
        concept=concept,
        expected=expected,
        observed=count / test.images,
        low=low,
        high=high,
        verdict=verdict,
        reason=reason,
    )


def _reader_scores(inspection: Inspection) -> list[Score]:
    """The run holds the default reader's record. Energy matching depends on the model, so it is scored now."""
    trained = inspection.trained
    if inspection.method == "calibrated":
        return trained.scores
    examples, chosen = trained.reader.examples, slice(MATCHING_EXAMPLES)
    named = bool(trained.vocabulary.classes)
    instructions = [Instruction(int(y) if named and y >= 0 else None) for y in examples.classes[chosen]]
    latents = examples.latents[chosen].astype(np.float32)
    read = inspection.latent_reader(instructions)
    readings = in_batches(read, latents, np.arange(len(latents)), size=trained.batch_size(), label="Scoring the reader")
    return Score.per_concept(readings, Labels(*(part[chosen] for part in examples.labels)))
