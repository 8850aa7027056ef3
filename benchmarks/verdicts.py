"""How often an audit finds a partial fault, reports lost variety, or accuses correct birds.

The expectations and the reader's record are the demo run's. Each trial draws new birds from the true distribution. To
be quick, they are not painted: for each concept, a bird takes the reader's answer for a painted bird with the same
true value. The first measurement paints and reads every picture, and supplies those answers.
"""

import dataclasses
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import report
from setups import Setup

from ecdm_jax.audit.decisions import Policy, decide
from ecdm_jax.audit.expectations import expected_by
from ecdm_jax.audit.readings import Entry, Readings
from ecdm_jax.audit.results import Audit, Rate
from ecdm_jax.data.sketchbirds import (
    CONCEPT_NAMES,
    CONCEPTS,
    SPECIES,
    STRAY,
    TRAITS,
    Bird,
    any_bird,
    concept_vector,
    draw,
    morphs,
    sample_bird,
)
from ecdm_jax.readers.interface import Reading
from ecdm_jax.report.sentences import finding_lines

TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 200
rng = np.random.default_rng(2002)

Flock = dict[str, list[Bird]]


def correct_birds(count: int) -> Flock:
    return {species: [sample_bird(species, rng) for _ in range(count)] for species in SPECIES}


def plant(flock: Flock, share: float) -> tuple[str, str]:
    """Give a random class a value that neither of its morphs has, with this probability in all."""
    options = [(y, t, x) for y in SPECIES for t in TRAITS for x in TRAITS[t] if all(m[t] != x for m in morphs(y))]
    species, trait, value = options[rng.integers(len(options))]
    by_chance = STRAY / len(TRAITS[trait])
    for bird in flock[species]:
        if rng.random() < (share - by_chance) / (1 - by_chance):
            bird[trait] = value
    return species, trait


def remove_rare_morph(flock: Flock) -> str:
    species = str(rng.choice(list(SPECIES)))
    common, strays = morphs(species)[0], (any_bird(rng) for _ in flock[species])
    flock[species] = [{t: (stray if rng.random() < STRAY else common)[t] for t in TRAITS} for stray in strays]
    return species


def traits_with(verdict: str, rates: list[Rate]) -> set[tuple[str | None, str]]:
    return {(x.class_name, CONCEPTS[CONCEPT_NAMES.index(x.concept)][0]) for x in rates if x.verdict == verdict}


def painted_audit(flock: Flock) -> Audit:
    with tempfile.TemporaryDirectory() as folder:
        for species, birds in flock.items():
            Path(folder, species).mkdir()
            for index, bird in enumerate(birds):
                draw(bird, rng).save(Path(folder, species, f"{index}.png"))
        return Setup().model.audit(images=folder, classes=list(SPECIES))


def quick_audits(painted: Flock, readings: Readings) -> Callable[[Flock], list[Rate]]:
    def vectors(flock: Flock) -> np.ndarray:
        return np.array([concept_vector(bird) for birds in flock.values() for bird in birds], bool)

    columns = [CONCEPT_NAMES.index(name) for name in readings.plan.vocabulary.concepts]
    truths, answers = vectors(painted)[:, columns].T, readings.reading.probabilities.T
    report("the reader on the painted birds", accuracy=((answers > 0.5) == truths).mean())

    def audit(flock: Flock) -> list[Rate]:
        wanted = vectors(flock)[:, columns].T
        said = [
            np.where(values, rng.choice(answer[truth], len(values)), rng.choice(answer[~truth], len(values)))
            for values, truth, answer in zip(wanted, truths, answers, strict=True)
        ]
        entries = [Entry("", "", group) for group, birds in enumerate(flock.values()) for _ in birds]
        plan, reading = (
            dataclasses.replace(readings.plan, entries=entries),
            Reading(np.transpose(said), [None] * len(entries)),
        )
        return decide(Readings(plan, readings.reader, reading, [Path()] * len(entries)), expected_by(plan), Policy())

    return audit


def main() -> None:
    painted = correct_birds(64)
    fault, result = plant(painted, 0.4), painted_audit(painted)
    report("painted birds", fault=fault, findings=[line.text for line in finding_lines(result)])
    audit = quick_audits(painted, result._readings)

    for count, share in ((32, 0.4), (64, 0.4), (256, 0.25)):
        outcomes = []
        for _ in range(TRIALS):
            fault = plant(flock := correct_birds(count), share)
            found = traits_with("finding", audit(flock))
            outcomes.append((fault in found, bool(found - {fault})))
        found, others = np.mean(outcomes, axis=0)
        report("a partial fault", count=count, share=share, trials=TRIALS, found=found, any_other_finding=others)

    for count in (32, 64, 256):
        verdicts = [{rate.verdict for rate in audit(correct_birds(count))} for _ in range(TRIALS)]
        shares = {kind: np.mean([kind in each for each in verdicts]) for kind in ("finding", "narrowed", "cannot tell")}
        report("correct birds", count=count, trials=TRIALS, **shares)

    outcomes = []
    for _ in range(TRIALS):
        species = remove_rare_morph(flock := correct_birds(256))
        rates = audit(flock)
        lost = {trait for name, trait in traits_with("narrowed", rates) if name == species}
        outcomes.append((bool(lost), lost == set(SPECIES[species][1]), bool(traits_with("finding", rates))))
    narrowed, both, accused = np.mean(outcomes, axis=0)
    report("a rare morph removed", count=256, trials=TRIALS, narrowed=narrowed, both_traits=both, any_finding=accused)


if __name__ == "__main__":
    main()
