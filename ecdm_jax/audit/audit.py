"""`Audit`: the verdicts, with all that they rest on."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ecdm_jax.audit.adherence import adherence_by_class, prompt_scores
from ecdm_jax.audit.conclusion import decide_again, verified_sides
from ecdm_jax.audit.criteria import Criteria, Expected, Verified
from ecdm_jax.audit.estimates import none_of
from ecdm_jax.audit.expectations import Expectations
from ecdm_jax.audit.pairs import expectations_of
from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.audit.readings import Readings, SetAside, Sides
from ecdm_jax.audit.results import STOPPED, Adherence, Discovery, PromptScore, Rate, ReaderAccuracy, Undecided
from ecdm_jax.audit.store import Store
from ecdm_jax.audit.stored import Stored
from ecdm_jax.config.auditing import CriteriaOptions
from ecdm_jax.readers.results import Diagnosis, diagnose, interpretations
from ecdm_jax.runtime.presentable import Presentable

NONE_OF_THESE = "none of these"


@dataclass(frozen=True, kw_only=True)
class Audit(Presentable):
    """The result of an audit.

    Attributes:
        model: The model or the folder that was audited.
        against: The model or the folder that it was compared with, if any.
        method: The reader.
        variant: The version of the method.
        adherence: Whether each image was checked for the concepts that its prompt names.
        steps: The number of denoising steps. None with no run.
        guidance: The guidance scale. None with no run.
        margin: How far beyond what is allowed a rate that passed could still lie. A row may have had its own.
        strict: Whether lost variety fails the audit.
        trust_reader: Whether a reader whose errors were never measured was taken to be right.
        settings: The provenance, the prompts and the tables' names, as the JSON has them.
        notes: Warnings about how far the result can be trusted.
        reader: The reader's accuracy on each concept.
        rates: One for each pair of a class and a concept.
        none_of_these: With no run: for each class and group of concepts, the images that show none of the group.
        samples: Every image, with what the reader saw in it.
        set_aside: The files that were not read, such as copies and thumbnails. The other side's are among them.
        as_asked: With `adherence`: the totals over all images, and then for each class if there are several.
        prompt_scores: With `adherence`: for each of `samples`, how well it follows its prompt. None if it was not read.
        discovered: The differences that `discover` found, strongest first. None if it was not asked to.
        sides: The readings of the audited images, of the other side's, and of reference images.
        stored: What `readings/` holds of it.
    """

    model: str
    against: str | None
    method: str
    variant: str
    adherence: bool
    steps: int | None
    guidance: float | None
    margin: float
    strict: bool
    trust_reader: bool
    settings: dict[str, Any]
    notes: list[str]
    reader: dict[str, ReaderAccuracy]
    rates: list[Rate]
    none_of_these: list[Rate]
    samples: list[Diagnosis]
    set_aside: list[SetAside]
    as_asked: list[Adherence]
    prompt_scores: list[PromptScore | None] = field(repr=False)
    discovered: list[Discovery] | None = None
    sides: Sides = field(repr=False, compare=False)
    stored: Stored = field(repr=False, compare=False)

    @classmethod
    def load(cls, folder: str | Path) -> "Audit":
        """Open an audit's folder, with its latest verdicts. It needs no model and no reader, and writes nothing."""
        return cls.of(Store(Path(folder)).load())

    def decide(self, **options: Any) -> "Audit":
        """The same readings, decided again by these `CriteriaOptions`. The others stay. `save` writes the result."""
        return self.of(decide_again(self.stored, CriteriaOptions(**options)))

    @classmethod
    def of(cls, stored: Stored) -> "Audit":
        criteria, verdicts = stored.criteria, stored.verdicts
        sides = verified_sides(stored.sides, criteria)
        audited, plan, sampling = sides.audited, sides.audited.plan, sides.audited.plan.provenance.sampling
        return cls(
            model=plan.source,
            against=verdicts.against,
            method=audited.reader.method,
            variant=plan.provenance.variant,
            adherence=plan.adherence,
            steps=sampling.steps if sampling else None,
            guidance=sampling.guidance if sampling else None,
            **vars(criteria.policy),
            settings=_settings(sides, criteria.expected, criteria.verified),
            notes=verdicts.notes,
            reader=verdicts.reader,
            rates=verdicts.rates,
            none_of_these=_none_of_these(audited),
            samples=_samples(audited, expectations_of(sides, criteria)),
            set_aside=[each for side in sides.present for each in side.plan.set_aside],
            as_asked=adherence_by_class(audited) if plan.adherence else [],
            prompt_scores=prompt_scores(audited) if plan.adherence else [],
            discovered=stored.discovered,
            sides=sides,
            stored=stored,
        )

    @property
    def readings(self) -> Readings:
        """What the reader saw in each audited image, with your checks."""
        return self.sides.audited

    @property
    def provenance(self) -> Provenance:
        """What read the audited images, and what drew them."""
        return self.readings.plan.provenance

    @property
    def criteria(self) -> Criteria:
        """What it was decided by."""
        return self.stored.criteria

    @property
    def status(self) -> str:
        """One of "passed", "failed" and "undecided"; or "measured", where nothing was expected."""
        if any(map(self.fails, self.rates)):
            return "failed"
        if self.cannot_tell:
            return "undecided"
        return "measured" if all(rate.verdict == "measured" for rate in self.rates) else "passed"

    def fails(self, rate: Rate) -> bool:
        """Whether this rate fails the audit."""
        return rate.fails(self.strict)

    @property
    def findings(self) -> list[Rate]:
        """The rates that are wrong, worst first. In a comparison, every change, with the improvements last."""
        found = (rate for rate in self.rates if rate.verdict == "finding")
        return sorted(found, key=lambda rate: (rate.change == "improved", -abs(rate.gap)))

    @property
    def narrowed(self) -> list[Rate]:
        """The rates that have moved towards their class's commonest look, so that a rarer one has been lost."""
        return [rate for rate in self.rates if rate.verdict == "narrowed"]

    @property
    def cannot_tell(self) -> list[Rate]:
        """The rates that have neither passed nor failed."""
        return [rate for rate in self.rates if rate.verdict == "cannot tell"]

    @property
    def undecided(self) -> list[Undecided]:
        """The classes that have such rates, each with what would settle it."""
        by_class: dict[str | None, list[Rate]] = {}
        for rate in self.cannot_tell:
            if rate.reason != STOPPED:
                by_class.setdefault(rate.class_name, []).append(rate)
        return [Undecided.of(rates) for rates in by_class.values()]

    @property
    def suspected(self) -> list[Rate]:
        """The undecided rates that look wrong, worst first."""
        rates = (rate for rate in self.cannot_tell if rate.suspected and rate.reason != STOPPED)
        return sorted(rates, key=lambda rate: -abs(rate.gap))

    @property
    def skipped(self) -> list[Diagnosis]:
        """The images on which the reader abstained. They count in no rate."""
        return [sample for sample in self.samples if sample.abstained]

    def example(self, rate: Rate) -> Diagnosis:
        """The image that is farthest from what a rate expects."""
        drawn = [s for s in self.samples if s.class_name == rate.class_name]
        drawn, side = [s for s in drawn if not self.adherence or rate.concept in s.expected], -1 if rate.gap < 0 else 1
        return max(drawn, key=lambda sample: (not sample.abstained, side * sample.concepts[rate.concept]))


def _none_of_these(audited: Readings) -> list[Rate]:
    """A run's groups leave no room for it: exactly one of their concepts is present."""
    plan = audited.plan
    if plan.adherence or plan.known_classes:
        return []
    groups = plan.vocabulary.groups
    names = [NONE_OF_THESE] if len(groups) == 1 else [f"{NONE_OF_THESE} ({', '.join(rivals)})" for rivals in groups]
    return [
        none_of(audited, group, rivals, name)
        for group in range(len(plan.groups))
        for rivals, name in zip(groups, names, strict=True)
    ]


def _settings(sides: Sides, expected: Expected, verified: Verified) -> dict[str, Any]:
    def of(readings: Readings) -> dict[str, Any]:
        prompts = {group.class_name or group.asked: group.prompt for group in readings.plan.groups if group.prompt}
        return readings.plan.provenance.shareable() | {"prompts": prompts}

    given = {"expect": expected.file, "verify": verified.file, "in_rounds": sides.audited.plan.in_rounds}
    return of(sides.audited) | given | {"confidence": 0.95, "against": sides.against and of(sides.against)}


def _samples(audited: Readings, expectations: Expectations) -> list[Diagnosis]:
    """An image is flagged for a concept only if every rate in the expected range makes what it shows unlikely."""
    plan, provenance = audited.plan, audited.plan.provenance
    classes = [plan.groups[entry.group].class_name for entry in plan.entries]
    results = interpretations(
        audited.reader, audited.pictures, audited.reading, classes, provenance.variant, provenance.caveats
    )
    lenient = [{name: 0.5 - x.distance(0.5) for name, x in expected.items()} for expected in expectations]
    samples = []
    for entry, result in zip(plan.entries, results, strict=True):
        negative = provenance.negative_prompt
        result = replace(result, prompt=entry.prompt, negative_prompt=negative, seed=entry.seed, index=entry.index)
        samples.append(diagnose(result, {name: x for group in entry.groups for name, x in lenient[group].items()}))
    return samples
