"""What `ECDM.repair` and `Reader.repair` share."""

from collections.abc import Callable
from pathlib import Path

from ecdm_jax.audit.audit import Audit
from ecdm_jax.config import Model
from ecdm_jax.config.auditing import RepairOptions
from ecdm_jax.errors import InputError
from ecdm_jax.repair.job import Job, audited_model
from ecdm_jax.repair.results import Repair
from ecdm_jax.repair.run import repair
from ecdm_jax.repair.targets import faults_of
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import new_output_folder


def run_repair(
    job_for: Callable[[Model, Audit | None], Job],
    audit: Audit | str | Path | None,
    model: str | Model | None,
    options: RepairOptions,
    out: str | Path | None,
) -> Repair:
    """`job_for` takes the model to repair, which is by default the audit's."""
    audited = Audit.load(audit) if isinstance(audit, str | Path) else audit
    if audited:
        if options.settings or options.prompt or options.prompt_file:
            raise InputError("Give an audit, or shares with `settings` and `prompt`, but not both.")
        if audited.readings.plan.whole_prompts:
            raise InputError(
                "A repair teaches named concepts, and that audit is of whole prompts. Name what is missing."
            )
        if not faults_of(audited):
            return Repair()
        model = audited_model(audited, Model.of(model))
    job = job_for(Model.of(model), audited)
    if not job.targets:
        return Repair()
    folder = new_output_folder("repair") if out is None else Path(out)
    result = repair(job, folder)
    hosts.on_first(lambda: result.save(folder))
    return result
