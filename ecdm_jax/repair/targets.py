"""What a repair is to mend: the findings of an audit, or shares that are stated directly."""

import dataclasses
from collections.abc import Sequence

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.estimates import corrects_reader
from ecdm_jax.audit.expectations import Expectation, Statement
from ecdm_jax.audit.pairs import expectations_of
from ecdm_jax.audit.readings import Group
from ecdm_jax.audit.results import Rate
from ecdm_jax.concepts import Settings, Vocabulary, fold
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.data.pictures.layout import KnownClasses
from ecdm_jax.errors import InputError
from ecdm_jax.readers.scoring import Interval
from ecdm_jax.tasks.prior import ConceptPrior, Instruction

RARE, LEEWAY = 0.15, 0.05  # a faulty look that is rarer than the first is taught rarer still, by the second
NOTHING_ASKED = 'Say what to repair: give `audit`, or a share with `settings`, such as "smiling=0.5".'


@dataclasses.dataclass(frozen=True)
class Goal:
    """A rate to bring into a range. `side` is 1 if it must rise, -1 if it must fall, and 0 if that is not known."""

    concept: str
    expectation: Expectation
    side: int = 0


@dataclasses.dataclass(frozen=True)
class Target:
    """A prompt to mend.

    Attributes:
        shares: The rates that the user has stated.
        rates: The run's p(c | y) given those, so that the cheeks may rise with a smile. Empty with no run.
        only_shares: Whether it learns the `shares` alone, and otherwise keeps its own look.
    """

    name: str
    prompt: str
    instruction: Instruction
    goals: list[Goal]
    shares: dict[str, float]
    rates: dict[str, float]
    only_shares: bool

    @property
    def mixed(self) -> list[str]:
        """The concepts that many of its images are to show, and many not."""
        return [name for name, share in self.shares.items() if RARE < share < 1 - RARE]


def faults_of(audit: Audit) -> list[Rate]:
    """The rates that fail, and those that are suspected to."""
    suspected = {id(rate) for rate in audit.suspected}
    return [rate for rate in audit.rates if audit.fails(rate) or id(rate) in suspected]


def inside(expectation: Expectation, share: float, most: float) -> Interval:
    """Its range, less this share of it at each end, but at most `most`. An end at 0 or 1 stays."""
    inset = min(share * (expectation.high - expectation.low), most)
    low = expectation.low + inset if expectation.low > 0 else 0.0
    high = expectation.high - inset if expectation.high < 1 else 1.0
    return Interval(low, high)


def goal_for(rate: Rate, concept: str, expectation: Expectation, margin: float) -> Goal:
    """For a rate that is wrong."""
    expectation = dataclasses.replace(expectation, needs_checks=corrects_reader(rate, margin))
    return Goal(concept, expectation, 1 if (rate.estimate or 0) < expectation.low else -1)


def stated_in(vocabulary: Vocabulary, audit: Audit) -> list[Statement]:
    """What the user expected of each class, under the run's names for the classes and the concepts."""
    known, names, statements = KnownClasses(vocabulary), {fold(name): name for name in vocabulary.concepts}, []
    for group, expected in zip(audit.readings.plan.groups, expectations_of(audit.sides, audit.criteria), strict=True):
        for concept, expectation in expected.items():
            if group.class_name and expectation.source in ("table", "reference") and fold(concept) in names:
                class_name = known.named(group.class_name) or group.class_name
                statements.append(Statement(class_name, names[fold(concept)], as_stated(expectation)))
    return statements


def targets_of_audit(prior: ConceptPrior, template: str, audit: Audit, classes: Sequence[str]) -> list[Target]:
    """A target for each class with a finding or, in a test of adherence, for each concept with one."""
    chosen, targets = {prior.vocabulary.class_index(name) for name in classes}, {}
    for class_name, asked in dict.fromkeys(
        (rate.class_name, rate.concept if audit.adherence else None) for rate in faults_of(audit)
    ):
        instruction = _instruction(prior, audit, None if asked else class_name)
        if chosen and instruction.label not in chosen:
            continue
        goals, shares = _goals(prior, instruction, audit, Group(class_name, asked=asked))
        prompt = instruction.text(template)
        if asked:
            name = prompt = concept_prompt(prompt, goals[0].concept)
        else:
            name = _name(instruction, template)
        rates = prior.rates(instruction, shares) | shares
        targets[name] = Target(name, prompt, instruction, goals, shares, rates, only_shares=False)
    return list(targets.values())


def _goals(
    prior: ConceptPrior, instruction: Instruction, audit: Audit, group: Group
) -> tuple[list[Goal], dict[str, float]]:
    """The group's findings, and its stated shares. Those hold too, whether or not they were findings."""
    vocabulary, learned = prior.vocabulary, prior.rates(instruction)
    expected = expectations_of(audit.sides, audit.criteria)[audit.readings.plan.counterpart(group) or 0]
    goals, shares, faults = [], {}, faults_of(audit)
    for rate in (x for x in audit.rates if x.class_name == group.class_name and group.asked in (None, x.concept)):
        expectation = expected.get(rate.concept)
        is_stated = expectation is not None and expectation.source != "run"
        if not (rate in faults or is_stated):
            continue
        name = vocabulary.concepts[vocabulary.concept_index(rate.concept)]
        expectation = expectation or Expectation(learned[name], learned[name], "run")
        if is_stated:
            expectation = as_stated(expectation)
            if expectation.distance(learned[name]):
                shares[name] = expectation.middle
        if rate in faults:
            goals.append(goal_for(rate, name, expectation, audit.margin))
    return goals, shares


def as_stated(expectation: Expectation) -> Expectation:
    """What a prompt asks for, or a reference's rate, is a plain number to a repair, as one from a table is."""
    return dataclasses.replace(expectation, source="table")


def targets_of_shares(
    prior: ConceptPrior, template: str, classes: Sequence[str], prompts: Sequence[str], settings: Settings
) -> list[Target]:
    """The same shares for each of the classes, or each of the prompts. With neither, for the prompt without a class."""
    values, known = prior.vocabulary.settings(settings)
    shares = {name: round(float(values[k]), 6) for k, name in enumerate(prior.vocabulary.concepts) if known[k]}
    if not shares:
        raise InputError(NOTHING_ASKED)
    if classes and prompts:
        raise InputError("Give classes or prompts, not both.")
    instructions = [*map(prior.instruction, classes), *(prior.instruction(prompt=text) for text in prompts)]
    goals = [Goal(name, Expectation(share, share, "table")) for name, share in shares.items()]
    return [
        Target(_name(y, template), y.text(template), y, goals, shares, prior.rates(y, shares) | shares, True)
        for y in dict.fromkeys(instructions or [Instruction()])
    ]


def _name(instruction: Instruction, template: str) -> str:
    return instruction.prompt or instruction.class_name or instruction.text(template)


def _instruction(prior: ConceptPrior, audit: Audit, class_name: str | None) -> Instruction:
    """An audit with no run may have grouped its images by their prompts."""
    if class_name and (known := KnownClasses(prior.vocabulary).named(class_name)):
        return prior.instruction(known)
    has_prompt = any(group.prompt and group.class_name == class_name for group in audit.readings.plan.groups)
    if has_prompt or audit.provenance.group_by == "prompt":
        return prior.instruction(prompt=class_name)
    return prior.instruction(class_name)
