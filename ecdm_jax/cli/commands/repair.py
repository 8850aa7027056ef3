"""`ecdm repair`: a LoRA that mends an audit's findings, and an audit that shows whether it did."""

import dataclasses
import functools
import logging
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import ecdm_jax
from ecdm_jax.cli.loading import HostArguments, RunArguments, has_words, reader_options
from ecdm_jax.cli.output import UNDECIDED, Output, exit_status
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.config.auditing import RepairOptions
from ecdm_jax.config.loading import WordOptions
from ecdm_jax.config.options import Flag, changed
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.runs import BUILTIN_RUNS, RUNS

if TYPE_CHECKING:
    from ecdm_jax.audit.audit import Audit
    from ecdm_jax.repair.results import Repair

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    audit: Annotated[Path | None, Flag("AUDIT_DIR", "--from")] = None
    """Mend this audit's findings and suspected rates, in the model that it audited."""
    fail_on_findings: bool = False
    """Also exit 3 if that audit is undecided, and has nothing to mend."""
    job: RepairOptions
    words: WordOptions
    output: Output
    training: RepairConfig
    learning_rate: float = RepairConfig.optimiser.learning_rate
    """Of the LoRA's training."""
    model: Model
    run: RunArguments
    hosts: HostArguments


def run(arguments: Arguments) -> int:
    """Exits as its proof does."""
    from ecdm_jax.runtime import hosts

    job = arguments.job
    optimiser = dataclasses.replace(arguments.training.optimiser, learning_rate=arguments.learning_rate)
    config = dataclasses.replace(arguments.training, optimiser=optimiser)
    audit = ecdm_jax.Audit.load(arguments.audit) if arguments.audit else None
    if audit and audit.status != "failed" and not audit.suspected and not job.settings:
        return nothing_to_repair(arguments, audit)
    out, model = arguments.output.folder("repair"), arguments.model if changed(arguments.model) else None
    result = open_teacher(arguments, audit)(audit, model=model, config=config, out=out, **vars(job))
    if not result.status:
        return nothing_to_repair(arguments, audit)
    if hosts.is_first():
        print(result.to_json() if arguments.output.json else result)
        if result.status == "undecided" and any(x.more_checks for x in (*result.remaining, *result.undecided)):
            log.info(
                "To settle the proof, answer %s, and save its table as verify.csv beside it. Then run "
                "ecdm audit --from %s --verify %s, and this command again.",
                out / "audit" / "verify.html",
                shlex.quote(str(out / "audit")),
                shlex.quote(str(out / "audit" / "verify.csv")),
            )
        log.info("The LoRA is %s, and the report is %s.", result.lora, out / "repair.html")
    return exit_status(result.status)


def open_teacher(arguments: Arguments, audit: "Audit | None") -> Callable[..., "Repair"]:
    """The `repair` of the words or the run that are given, or else of those that made the audit."""
    opening, by_words = (
        arguments.run,
        audit is not None and not audit.readings.plan.known_classes and not audit.provenance.run,
    )
    if (by_words and not opening.run) or has_words(arguments.words):
        options = reader_options(arguments.words, opening, "batch_size", otherwise="audit")
        arguments.hosts.join()
        reader = ecdm_jax.Reader.of_audit(audit, **options) if audit else ecdm_jax.Reader(**options)
        return functools.partial(reader.repair, batch_size=opening.batch_size)
    if (
        audit
        and not opening.run
        and (folder := audit.provenance.run_folder)
        and (folder in BUILTIN_RUNS or Path(folder).is_dir())
    ):
        opening = dataclasses.replace(opening, run=Path(folder))
    if not (audit or opening.run) and arguments.model.name and not any(RUNS.glob("*/run.json")):
        raise InputError('Name the concepts, as in --concept "a woman|a man". Or give --run, for its concepts.')
    return opening.ecdm(arguments.job, arguments.hosts).repair


def nothing_to_repair(arguments: Arguments, audit: "Audit | None") -> int:
    """An audit that is undecided has no finding, but no pass either."""
    from ecdm_jax.repair.results import Repair

    where = " in these classes" if arguments.job.classes else ""
    message = f"The audit has no finding{where}, so there is nothing to repair."
    undecided = audit is not None and audit.status == "undecided"
    if audit and audit.status == "measured":
        message += " Say what you expect with: ecdm audit --from AUDIT_DIR --expect CSV"
    if undecided:
        message += " It is undecided, though: settle it first."
    if arguments.output.json:
        log.info(message)
    print(Repair().to_json() if arguments.output.json else message)
    return UNDECIDED if undecided and arguments.fail_on_findings else 0
