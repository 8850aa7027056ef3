"""debug and audit on the two Sketchbirds models, whose faults were planted."""

import dataclasses

import numpy as np
from measuring import report, shared
from setups import Setup

from ecdm_jax import ECDM
from ecdm_jax.audit.decisions import decide
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Audit
from ecdm_jax.data import sketchbirds
from ecdm_jax.readers.results import disagreements
from ecdm_jax.tasks.common.loaded_run import LoadedRun

PLANTED = {
    "sketchbirds": {"Ash Flycatcher": "wing", "Ember Finch": "crown", "River Kingfisher": "bill", "Royal Jay": "belly"},
    "sketchbirds-finetune": {"Lake Grebe": "wing", "Sun Warbler": "crest", "Pine Woodpecker": "belly"},
}
RENAMED = ("blue wing", "teal wing")


def true_marginals(species: str) -> dict[str, float]:
    vectors, mass = sketchbirds.true_distribution(species)
    return dict(zip(sketchbirds.CONCEPT_NAMES, mass @ vectors, strict=True))


def traits(audit: Audit) -> set[tuple[str | None, str]]:
    return {(finding.class_name, finding.concept.split()[-1]) for finding in audit.findings}


def score_debug(setup: Setup, name: str, audit: Audit) -> None:
    """An audit's samples carry debug's verdicts. The truth is the judge's reading beside the true p(c | y)."""
    truth = {species: true_marginals(species) for species in sketchbirds.SPECIES}
    readings, flagged, wrong = setup.judge.concepts([sample.image for sample in audit.samples]), set(), set()
    for sample, reading in zip(audit.samples, readings, strict=True):
        pairs = disagreements(setup.trained.vocabulary.named(reading), truth[sample.class_name])
        wrong |= {(sample.index, pair.concept) for pair in pairs}
        flagged |= {(sample.index, concept) for concept in sample.wrong}
    both = len(flagged & wrong)
    report(
        f"debug, {name}",
        images=len(readings),
        wrong=len(wrong),
        precision=both / len(flagged),
        recall=both / len(wrong),
    )


def main() -> None:
    setup, count = Setup(), 32
    base, tuned = (str(shared(f"backbones/{name}")) for name in PLANTED)
    changes = {fault for planted in PLANTED.values() for fault in planted.items()}
    found = traits(setup.model.audit(tuned, against=base, count=count, seed=1))
    report(
        "the fine-tune against its base",
        changes=len(changes),
        found=len(found & changes),
        others=sorted(found - changes),
    )
    report(
        "the base against itself",
        found=sorted(traits(setup.model.audit(base, against=base, count=count, seed=1, against_seed=2))),
    )
    for name, planted in PLANTED.items():
        audit = setup.model.audit(str(shared(f"backbones/{name}")), count=count, seed=1)
        found, faults = traits(audit), set(planted.items())
        report(
            f"audit, {name}",
            planted=len(faults),
            found=len(found & faults),
            false_alarms=sorted(found - faults),
            cannot_tell=len(audit.cannot_tell),
            skipped=len(audit.skipped),
        )
        score_debug(setup, name, audit)

    rng, trained = np.random.default_rng(1001), setup.trained
    correct = [
        sketchbirds.draw(sketchbirds.sample_bird(y, rng), rng) for y in sketchbirds.SPECIES for _ in range(count)
    ]
    readings = setup.model.interpret(correct)
    by_class = [Readings(y, readings[i * count :][:count]) for i, y in enumerate(sketchbirds.SPECIES)]
    records = dict(zip(trained.vocabulary.concepts, trained.reader.records(), strict=True))
    expected = [setup.model.concepts(y).concepts for y in sketchbirds.SPECIES]
    rates = decide(trained.vocabulary, records, by_class, expected, threshold=0.5)
    report("audit, correct birds", false_alarms=sum(rate.verdict == "finding" for rate in rates))

    # Only the prompts use a concept's name, so renaming it in the opened run asks the model for an unknown word.
    renamed = LoadedRun(trained.run.folder)
    concepts, *groups = (
        [RENAMED[1] if n == RENAMED[0] else n for n in names]
        for names in (renamed.vocabulary.concepts, *renamed.vocabulary.groups)
    )
    renamed.vocabulary = dataclasses.replace(
        renamed.vocabulary, concepts=tuple(concepts), groups=tuple(map(tuple, groups))
    )
    audit = ECDM(renamed).audit(adherence=True, count=count, seed=1)
    findings = [(finding.concept, finding.observed, finding.instead) for finding in audit.findings]
    others = min(rate.observed for rate in audit.rates if rate.concept != RENAMED[1])
    report(f"adherence, {RENAMED[0]} renamed to {RENAMED[1]}", findings=findings, lowest_other_rate=others)


if __name__ == "__main__":
    main()
