"""A repair's proof: an audit of the repaired model against the original, on the same new seeds."""

import dataclasses
from pathlib import Path

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.criteria import Expected, Request
from ecdm_jax.audit.differences import FEWEST_PAIRS
from ecdm_jax.audit.drawn import model_pictures
from ecdm_jax.audit.expectations import Expectation, Statement
from ecdm_jax.audit.readings import Group
from ecdm_jax.audit.run import run_audit
from ecdm_jax.audit.sources import Sources
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.encoders.siglip import SiglipImages
from ecdm_jax.readers.results import Picture
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.results import Changed, Repair
from ecdm_jax.repair.second_look import half_drawn
from ecdm_jax.repair.side_effects import compare_other_prompts, psnr, side_effects
from ecdm_jax.repair.targets import Target


def prove(job: Job, lora: Path) -> Repair:
    """The audit goes beside the LoRA."""
    groups = [*(Group(target.name, target.prompt, target.rates) for target in job.targets), *job.proved]
    plan, reader = job.auditor.plan(groups), job.auditor.reader
    repaired = job.model.with_lora_file(lora)
    sources = Sources(
        audited=model_pictures(repaired.seeded(job.seed), plan, reader, job.size, "images"),
        against=model_pictures(job.model.seeded(job.seed), plan, reader, job.size, "against"),
    )
    names = {group.class_name for group in groups}
    statements = {(x.class_name, x.concept): x for x in job.stated if x.class_name in names}
    for target in job.targets:
        statements |= {(target.name, x.concept): x for x in _required(job.vocabulary, target)}
    encoders, request = job.encoders(), Request(job.policy, Expected(None, list(statements.values())))
    siglip = next((each for each in encoders if isinstance(each, SiglipImages)), None)
    second = next((each for each in encoders if each is not siglip), None)
    audit = run_audit(sources, request, lora.parent / "audit", siglip if job.size.count >= FEWEST_PAIRS else None)
    others = compare_other_prompts(job, repaired, lora.parent)
    twins = {str(groups[place].class_name): _twins(audit, place) for place in range(len(job.targets), len(groups))}
    return Repair(
        lora=lora,
        audit=audit,
        psnr={name: psnr(pairs) for name, pairs in twins.items()},
        changed={name: Changed.among([psnr([pair]) for pair in pairs]) for name, pairs in twins.items()},
        others=others,
        side_effects=side_effects(job, audit, others.get("unseen"), siglip) if siglip else None,
        half_drawn=half_drawn(audit, job.targets, second) if second else [],
    )


def _required(vocabulary: Vocabulary, target: Target) -> list[Statement]:
    """The goals and, where the run set one, the rest of its group: a wrong colour must not give way to another."""
    expectations: dict[str, Expectation] = {}
    for goal in target.goals:
        if goal.expectation.source == "run":
            rivals = rivals_of(vocabulary, goal.concept)
            expectations |= {name: Expectation(target.rates[name], target.rates[name], "run") for name in rivals}
    expectations |= {goal.concept: goal.expectation for goal in target.goals}
    return [Statement(target.name, name, dataclasses.replace(x, required=True)) for name, x in expectations.items()]


def _twins(audit: Audit, group: int) -> list[tuple[Picture, Picture]]:
    """The images of the seeds that both sides drew."""
    ours, theirs = audit.readings, audit.sides.against or audit.readings
    twins = ours.plan.twins_in(theirs.plan, group)
    return [(ours.pictures[row], theirs.pictures[twin]) for row, twin in twins]
