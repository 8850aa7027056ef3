"""The prompts under which a repair's LoRA trains. Each list is gone through in turn, so repeats give weight."""

from collections.abc import Mapping, Sequence

from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.backbone.model import ENCODED_EMPTY
from ecdm_jax.concepts import fold
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.diffusion.paths import Paths, PathSampler
from ecdm_jax.repair.examples import TrainingSet
from ecdm_jax.repair.job import Job
from ecdm_jax.repair.neighbours import told_apart
from ecdm_jax.repair.other_prompts import OtherPrompts
from ecdm_jax.repair.targets import Target
from ecdm_jax.tasks.prior import Instruction

WORDINGS = ("{}", "a picture of {}", "an image of a {}, detailed")  # of a class, beside the audit's own
MOST_ASKING = 8


def wordings_of(target: Target) -> list[str]:
    """A prompt that the user wrote out has no others."""
    class_name = None if target.instruction.prompt else target.instruction.class_name
    return _wordings(target.prompt, class_name)


def named_prompts(job: Job) -> list[str]:
    """The job's, in every wording; the empty prompt; a run's bare subject, and that with each mended concept."""
    classes, subject = job.vocabulary.classes, Instruction().text(job.model.prompt_template)
    wordings = (_wordings(str(x.prompt), x.class_name if x.class_name in classes else None) for x in job.preserved)
    first, *others = list(zip(*wordings, strict=True)) or [()]
    asking = [concept_prompt(subject, goal.concept) for target in job.targets for goal in target.goals if job.prior]
    mended = {target.prompt for target in job.targets}
    empty = ("", ENCODED_EMPTY) if job.model.backbone.zeros_for_empty else ("",)  # a LoRA cannot change zeros
    prompts = (*empty, *first, subject, *asking[:MOST_ASKING], *(x for turn in others for x in turn))
    return [prompt for prompt in prompts if prompt not in mended]


def asking_prompts(job: Job, sets: Sequence[TrainingSet]) -> dict[str, str]:
    """With no run: the mended prompts with a mended concept or its rival spelled out, each with its plain prompt."""
    asking: dict[str, str] = {}
    for each in () if job.prior else sets:
        rivals = (rival for goal in each.target.goals for rival in rivals_of(job.vocabulary, goal.concept))
        prompts = [*each.asking, *(concept_prompt(each.target.prompt, rival) for rival in rivals)]
        asking |= dict.fromkeys(prompts[:MOST_ASKING], each.target.prompt)
    return asking


def other_prompts(
    job: Job, source: OtherPrompts, original: PathSampler, changed: Mapping[str, Paths], more: Mapping[str, str]
) -> list[str]:
    """The source's unrelated prompts, and those of its neighbours, and of `more`, that the model tells apart.

    `changed` has the new paths of each prompt with stated shares. A run's class is mended in any wording.
    """
    named = {fold(x.prompt) for x in job.targets} | {fold(str(x.prompt)) for x in job.preserved}

    def is_usable(prompt: str) -> bool:
        return fold(prompt) not in named and job.model.backbone.tokenize.fits(prompt)

    neighbours = {near: prompt for near, prompt in {**more, **source.near(list(changed))}.items() if is_usable(near)}
    return list(dict.fromkeys([*told_apart(original, neighbours, changed), *filter(is_usable, source.unrelated)]))


def _wordings(prompt: str, class_name: str | None) -> list[str]:
    """The prompt itself takes every other turn."""
    return [x for other in WORDINGS for x in (prompt, other.format(class_name) if class_name else prompt)]
