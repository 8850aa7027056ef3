"""One repair: the model, the prompts to mend and to preserve, and what its proof must show."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.auditor import Auditor
from ecdm_jax.audit.criteria import Policy
from ecdm_jax.audit.expectations import Statement
from ecdm_jax.audit.readings import Group
from ecdm_jax.audit.rounds import SampleSize
from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.config.auditing import RepairOptions
from ecdm_jax.config.options import changed, listed
from ecdm_jax.data.tables.prompts import gather_prompts
from ecdm_jax.data.wordings import given_wordings, require_prompt_kept
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError, check_draws
from ecdm_jax.repair.prompt_targets import prompts_with_faults, targets_of_prompts
from ecdm_jax.repair.targets import Target, stated_in, targets_of_audit, targets_of_shares
from ecdm_jax.tasks.audit import LearnedClasses
from ecdm_jax.tasks.inspected import InspectedModel
from ecdm_jax.tasks.prior import ConceptPrior
from ecdm_jax.tasks.teachers import ConceptTeacher, Teacher, WrittenTeacher

MOST_PROMPTS = 64  # that one repair from words mends
MOST_PROVED = 16  # of an audit's other prompts, whose rates the proof tests


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """`prior` is a run's. `encoders` opens those that look for side effects, if the reader has any."""

    model: InspectedModel
    auditor: Auditor
    encoders: Callable[[], Sequence[ImageEncoder]]
    prior: ConceptPrior | None
    teacher: Teacher
    targets: list[Target]
    keep: Sequence[str]
    others: Sequence[Group]  # the run's classes, or the audit's prompts
    wordings: Sequence[str]
    from_audit: bool
    config: RepairConfig
    size: SampleSize  # this and the rest are the proof's
    policy: Policy
    stated: Sequence[Statement]  # what the user expected in the audit, of each class by name
    seed: int

    @classmethod
    def of(
        cls,
        model: InspectedModel,
        auditor: Auditor,
        encoders: Callable[[], Sequence[ImageEncoder]],
        prior: ConceptPrior | None,
        audit: Audit | None,
        options: RepairOptions,
        config: RepairConfig,
    ) -> "Job":
        """To mend an audit's findings or, with no audit, to reach the shares in the options."""
        vocabulary, prompts = auditor.reader.vocabulary, gather_prompts(listed(options.prompt), options.prompt_file)
        if prior:
            teaching = _by_a_run(prior, model.prompt_template, audit, prompts, options)
        else:
            teaching = _by_words(vocabulary, model, audit, prompts, options)
        policy, seed = (audit.criteria.policy, audit.provenance.seed or 0) if audit else (Policy(), 0)
        strict = policy.strict or config.method != "closed-form"  # which restores no variety
        return cls(
            model=model,
            auditor=auditor,
            encoders=encoders,
            prior=prior,
            **teaching,
            keep=listed(options.keep),
            wordings=listed(options.wordings),
            from_audit=audit is not None,
            config=config,
            size=SampleSize.of(options.count, options.max_count),
            policy=dataclasses.replace(policy.overridden(options), strict=strict),
            stated=stated_in(vocabulary, audit) if audit else (),
            seed=(seed + 1) % 2**31 if options.seed is None else options.seed,
        )

    def __post_init__(self) -> None:
        check_draws(self.size.at_first * max(len(self.targets) + len(self.proved), 1), self.seed)
        mended = {fold(target.prompt) for target in self.targets}
        if both := [prompt for prompt in self.keep if fold(prompt) in mended]:
            raise InputError(f"These contradict each other: {both[0]!r} is to be mended, and also under `keep`.")
        if self.config.method == "closed-form" and any(map(_needs_training, self.targets)):
            raise InputError("The closed form cannot teach a stated share. Leave out `method`.")

    @property
    def vocabulary(self) -> Vocabulary:
        return self.auditor.reader.vocabulary

    @property
    def preserved(self) -> list[Group]:
        """The prompts to keep, and the other classes."""
        groups = [*(Group(f'"{text}"', text) for text in self.keep), *self.others]
        by_prompt, mended = {group.prompt: group for group in groups}, {target.prompt for target in self.targets}
        return [group for prompt, group in by_prompt.items() if prompt not in mended]

    @property
    def proved(self) -> list[Group]:
        """Those of them whose rates the proof tests."""
        return self.preserved if self.prior else self.preserved[: len(self.keep) + MOST_PROVED]


def _by_a_run(
    prior: ConceptPrior, template: str, audit: Audit | None, prompts: list[str], options: RepairOptions
) -> dict[str, Any]:
    if options.wordings:
        raise InputError("`wordings` are for a repair from words. A run asks for its concepts without any.")
    others = LearnedClasses(prior, template).groups() if prior.vocabulary.classes else []
    if not audit:
        targets = targets_of_shares(prior, template, listed(options.classes), prompts, options.settings)
    elif audit.provenance.model and not audit.readings.plan.known_classes:  # it drew the user's own prompts
        targets, own = prompts_with_faults(prior.vocabulary, audit, listed(options.classes)), _prompts_in(audit)
        own_keys = {group.key for group in own}
        others = [*own, *(group for group in others if group.key not in own_keys)]
    else:
        targets = targets_of_audit(prior, template, audit, listed(options.classes))
    return {"teacher": ConceptTeacher(prior.model), "targets": targets, "others": others}


def _by_words(
    vocabulary: Vocabulary, model: InspectedModel, audit: Audit | None, prompts: list[str], options: RepairOptions
) -> dict[str, Any]:
    if audit:
        targets = prompts_with_faults(vocabulary, audit, listed(options.classes))
    elif options.classes:
        raise InputError("With no run there are no classes. Name what to mend with `prompt`, in place of `classes`.")
    else:
        targets = targets_of_prompts(vocabulary, prompts, options.settings)
    if len(targets) > MOST_PROMPTS:
        raise InputError(
            f"That would mend {len(targets):,} prompts, with some hundreds of images for each. One repair takes up to "
            f"{MOST_PROMPTS}. Choose some with {'`classes`' if audit else '`prompt`'}."
        )
    wordings = given_wordings(listed(options.wordings), vocabulary)
    require_prompt_kept(wordings, [target.prompt for target in targets])
    teacher = WrittenTeacher(vocabulary, model.backbone.tokenize, wordings)
    return {"teacher": teacher, "targets": targets, "others": _prompts_in(audit) if audit else []}


def _prompts_in(audit: Audit) -> list[Group]:
    spellings = {fold(entry.prompt): entry.prompt for entry in audit.readings.plan.entries if entry.prompt}
    return [Group(prompt, prompt) for prompt in spellings.values()]


def _needs_training(target: Target) -> bool:
    return target.only_shares or any(0 < share < 1 for share in target.shares.values())


def audited_model(audit: Audit, given: Model) -> Model:
    """A model that is named stands alone. Otherwise it is the audit's, with the settings that are given."""
    if given.name:
        return given
    if audit.provenance.model is None and not changed(given):
        raise InputError(f"The audit of {audit.model} records no model to repair. Name it with `model`.")
    return dataclasses.replace(audit.provenance.model or Model(), **changed(given))


def as_audited(model: InspectedModel, audit: Audit | None, options: RepairOptions) -> InspectedModel:
    """With the audit's sampler and prompts, and with what the options give in their place."""
    if audit:
        audited = audit.provenance
        model = dataclasses.replace(
            model,
            sampling=audited.sampling or model.sampling,
            prompt_template=audited.prompt_template or model.prompt_template,
            negative_prompt=audited.negative_prompt or "",
        )
    return model.prompted_with(options).sampled_with(options)
