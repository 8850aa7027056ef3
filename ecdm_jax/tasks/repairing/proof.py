"""A repair's proof: the repaired model and the original draw from the same new seeds, and both are audited."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.audit.conclusion import Criteria
from ecdm_jax.audit.decisions import decide
from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.audit.readings import Group
from ecdm_jax.audit.results import TOO_FEW, Audit, Rate
from ecdm_jax.audit.run import run_audit
from ecdm_jax.data.images import read_image
from ecdm_jax.tasks.audit import pictures_of_groups
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.concepts import concepts
from ecdm_jax.tasks.repairing.targets import Goal, Target

IDENTICAL = 60.0  # dB, for two pictures that do not differ at all


@dataclasses.dataclass(frozen=True)
class Proof:
    audit: Audit
    mended: list[Rate]
    remaining: list[Rate]
    regressed: list[Rate]
    psnr: dict[str, float]


def prove(
    original: Inspection,
    repaired: Inspection,
    targets: Sequence[Target],
    held: Sequence[Group],
    count: int,
    seed: int,
    out: Path,
) -> Proof:
    groups = [*(Group(x.name, x.prompt, _expected(original, x)) for x in targets), *held]
    ours, theirs = (
        pictures_of_groups(x, groups, count, seed, folder)
        for x, folder in ((repaired, "images"), (original, "against"))
    )
    audit = run_audit(ours, theirs, Criteria(), out)
    expectations = [{goal.concept: goal.expectation for goal in x.goals} for x in targets] + [{} for _ in held]
    for expected, group in zip(expectations, groups[: len(targets)], strict=False):  # to tell lost variety from a fault
        expected |= {name: Expectation(x, x, "run") for name, x in group.expected.items() if name not in expected}
    alone = {(x.class_name, x.concept): x for x in decide(audit._readings, expectations, Criteria().policy)}
    compared, mended, remaining = {(x.class_name, x.concept): x for x in audit.rates}, list[Rate](), list[Rate]()
    for target in targets:
        for goal in target.goals:
            pair = target.name, goal.concept
            (mended if _is_met(goal, alone[pair], compared[pair], audit.margin) else remaining).append(compared[pair])
    names = {target.name for target in targets}
    harms = [
        x for x in audit.findings if x.change == "regressed" or (x.change == "changed" and x.class_name not in names)
    ]
    likeness = {str(group.class_name): _psnr(audit, len(targets) + index) for index, group in enumerate(held)}
    return Proof(audit, mended, remaining, [x for x in harms if x not in remaining], likeness)


def _expected(inspection: Inspection, target: Target) -> dict[str, float]:
    """What goes with a wish is expected too, so that the cheeks may rise with a smile."""
    return concepts(inspection.trained, target.instruction, target.shares).concepts | target.shares


def _is_met(goal: Goal, alone: Rate, compared: Rate, margin: float) -> bool:
    """No finding is not enough. The rate must be near its goal, or provably nearer and compatible with it."""
    if alone.estimate is None or alone.verdict == "finding" or alone.reason not in (None, TOO_FEW):
        return False
    distance = goal.expectation.distance(alone.estimate)
    overshot = goal.expectation.source == "run" and distance * goal.side > 0  # as guidance does to any class
    compatible = alone.low <= goal.expectation.high + margin and alone.high >= goal.expectation.low - margin
    return abs(distance) <= margin or overshot or (compatible and compared.change == "improved")


def _psnr(audit: Audit, group: int) -> float:
    """The median over the seeds."""
    ours, theirs = audit._readings, audit._against or audit._readings
    pairs = (
        [np.asarray(read_image(x.pictures[row]), float) for x in (ours, theirs)] for row in ours.plan.members[group]
    )
    error = np.median([np.mean((a - b) ** 2) for a, b in pairs])
    return min(float(10 * np.log10(255**2 / max(error, 1e-9))), IDENTICAL)
