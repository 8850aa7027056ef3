"""The prompts under which a repair's LoRA trains. Each list is gone through in turn, so repeats give weight."""

from collections.abc import Sequence

from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.concepts import fold
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.other_prompts import HELD, OtherPrompts
from ecdm_jax.repair.targets import Target
from ecdm_jax.tasks.prior import Instruction

WORDINGS = ("{}", "a picture of {}", "an image of a {}, detailed")  # of a class, beside the audit's own
MOST_ASKING = 8


def wordings_of(target: Target) -> list[str]:
    """A prompt that the user wrote out has no others."""
    class_name = None if target.instruction.prompt else target.instruction.class_name
    return _wordings(target.prompt, class_name)


def named_prompts(job: Job, asking: Sequence[str]) -> list[str]:
    """The job's, in every wording; the empty prompt; the bare subject; and some that ask for a mended concept."""
    vocabulary, subject = job.vocabulary, Instruction().text(job.model.prompt_template)
    wordings = (
        _wordings(str(x.prompt), x.class_name if x.class_name in vocabulary.classes else None) for x in job.preserved
    )
    first, *others = list(zip(*wordings, strict=True)) or [()]
    for target in job.targets:
        for goal in target.goals:
            names = [goal.concept, *([] if job.prior else rivals_of(vocabulary, goal.concept))]
            asking = [*asking, *(concept_prompt(subject or target.prompt, name) for name in names)]
    mended = {target.prompt for target in job.targets}
    prompts = (*first, "", subject, *[*dict.fromkeys(asking)][:MOST_ASKING], *(x for turn in others for x in turn))
    return [prompt for prompt in prompts if prompt not in mended]


def other_prompts(job: Job, source: OtherPrompts = HELD) -> list[str]:
    """A run's class is mended in any wording, so it has no neighbours to hold."""
    named = {fold(x.prompt) for x in job.targets} | {fold(str(x.prompt)) for x in job.preserved}
    near = [target.prompt for target in job.targets if target.only_shares]
    return source.around(near, lambda prompt: fold(prompt) not in named and job.model.backbone.tokenize.fits(prompt))


def _wordings(prompt: str, class_name: str | None) -> list[str]:
    """The prompt itself takes every other turn."""
    return [x for other in WORDINGS for x in (prompt, other.format(class_name) if class_name else prompt)]
