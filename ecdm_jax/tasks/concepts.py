"""p(c | y): which concepts go with a class or a prompt, given any that are set."""

from ecdm_jax.concepts import Settings
from ecdm_jax.readers.results import Result
from ecdm_jax.tasks.common.instruction import Instruction, infer
from ecdm_jax.tasks.common.loaded_run import LoadedRun


def concepts(trained: LoadedRun, instruction: Instruction, settings: Settings) -> Result:
    marginals = infer(trained, instruction, trained.vocabulary.settings(settings)).marginals
    named = trained.vocabulary.named(marginals)
    return Result(class_name=instruction.class_name(trained), concepts=named, variant=trained.config.variant)
