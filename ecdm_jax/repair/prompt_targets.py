"""The user's own prompts as a repair's targets, each with the shares that the user has stated."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.audit.pairs import expectations_of
from ecdm_jax.audit.readings import Group
from ecdm_jax.audit.results import Rate
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.concepts import TOLERANCE, Settings, Vocabulary
from ecdm_jax.errors import InputError
from ecdm_jax.repair.targets import LEEWAY, NOTHING_ASKED, RARE, Goal, Target, as_stated, faults_of, goal_for, inside
from ecdm_jax.tasks.prior import Instruction

WELL_INSIDE = 0.15  # how far from the end of a wide range a rate is taught to lie


def targets_of_prompts(vocabulary: Vocabulary, prompts: Sequence[str], settings: Settings) -> list[Target]:
    """In words, at most one concept of a group holds, so their shares may add up to less than 1."""
    values, known = dataclasses.replace(vocabulary, groups=()).settings(settings)
    if not known.any():
        raise InputError(NOTHING_ASKED)
    if not prompts:
        raise InputError("Say which prompt to mend, with `prompt` or `prompt_file`.")
    for group in vocabulary.group_indices:
        if values[group].sum() > 1 + TOLERANCE:
            names = " and ".join(repr(vocabulary.concepts[k]) for k in group if known[k])
            raise InputError(f"{names} exclude each other, but their shares add up to more than 1.")
    shares = {vocabulary.concepts[k]: round(float(values[k]), 6) for k in np.flatnonzero(known)}
    goals = [Goal(name, Expectation(share, share, "table")) for name, share in shares.items()]
    return [_target(prompt, goals, shares) for prompt in prompts]


def prompts_with_faults(vocabulary: Vocabulary, audit: Audit, classes: Sequence[str]) -> list[Target]:
    """Every rate that is stated for such a prompt is a goal: an audit stops drawing at a class's first finding."""
    plan, faults, expectations = audit.readings.plan, faults_of(audit), expectations_of(audit.sides, audit.criteria)
    chosen = {plan.vocabulary.classes[plan.vocabulary.class_index(name)] for name in classes}
    goals: dict[str, dict[str, Goal]] = {}
    shares: dict[str, dict[str, float]] = {}
    has_fault: set[str] = set()
    for rate in audit.rates:
        if (group := plan.counterpart(Group(rate.class_name, asked=rate.concept if audit.adherence else None))) is None:
            continue
        prompts, expectation = prompts_of(audit, group), expectations[group].get(rate.concept)
        if chosen and rate.class_name not in chosen and not (prompts := [x for x in prompts if x in chosen]):
            continue
        if rate in faults:
            _require_mendable(audit, rate, prompts, expectations[group])
            has_fault.update(prompts)
        if not expectation or expectation.allowed(0) == (0, 1):
            continue
        name = vocabulary.concepts[vocabulary.concept_index(rate.concept)]
        goal = Goal(name, as_stated(expectation))
        if rate in faults:
            goal = goal_for(rate, name, goal.expectation, audit.margin)
        for prompt in prompts:
            goals.setdefault(prompt, {})[name] = goal
            shares.setdefault(prompt, {})[name] = _share_to_teach(goal, rate.estimate or 0)
    return [_target(prompt, list(own.values()), shares[prompt]) for prompt, own in goals.items() if prompt in has_fault]


def _require_mendable(audit: Audit, rate: Rate, prompts: list[str], expected: dict[str, Expectation]) -> None:
    """A repair that left a finding out would be proved without it."""
    name = rate.class_name or audit.model
    if not prompts:
        raise InputError(
            f"The images of {name} record no prompt, so there is none to mend. "
            "In place of the audit, give `prompt` and `settings`."
        )
    trait = [rate.concept, *rivals_of(audit.readings.plan.vocabulary, rate.concept)]
    if all(x not in expected or expected[x].allowed(0) == (0, 1) for x in trait):
        raise InputError(
            f"{name} has changed in {rate.concept!r}, but nothing was expected of that, so there is no share to teach. "
            "State one in the audit's `expect`, or mend only the others with `classes`."
        )


def prompts_of(audit: Audit, group: int) -> list[str]:
    plan = audit.readings.plan
    return list(dict.fromkeys(prompt for row in plan.members[group] if (prompt := plan.entries[row].prompt)))


def _share_to_teach(goal: Goal, estimate: float) -> float:
    """The nearest that is well inside what is expected. A fault that is allowed only rarely is taught rarer still."""
    share = float(np.clip(estimate, *inside(goal.expectation, 1 / 2, WELL_INSIDE)))
    if goal.side < 0 and share <= RARE:
        return max(share - LEEWAY, 0.0)
    if goal.side > 0 and share >= 1 - RARE:
        return min(share + LEEWAY, 1.0)
    return share


def _target(prompt: str, goals: list[Goal], shares: dict[str, float]) -> Target:
    return Target(prompt, prompt, Instruction(prompt=prompt), goals, shares, {}, only_shares=True)
