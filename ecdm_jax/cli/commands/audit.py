"""`ecdm audit`: how often each concept appears in a generator's images, and which ones it gets wrong."""

import dataclasses
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import ecdm_jax
from ecdm_jax.cli.loading import HostArguments, RunArguments, has_words, reader_options
from ecdm_jax.cli.output import Output, exit_status
from ecdm_jax.config import Model
from ecdm_jax.config.auditing import CriteriaOptions, ModelAuditOptions
from ecdm_jax.config.loading import WordOptions
from ecdm_jax.config.options import Flag, changed, names_of
from ecdm_jax.errors import InputError

if TYPE_CHECKING:
    from ecdm_jax.audit.audit import Audit

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    audit: Annotated[Path | None, Flag("AUDIT_DIR", "--from")] = None
    """Decide again from this audit's saved readings, with no model. What is not given stays."""
    fail_on_findings: bool = False
    """Exit 0 if the audit passed, 1 if it failed, and otherwise 3."""
    junit: Annotated[Path | None, Flag("FILE")] = None
    """Also write a JUnit report, for a CI job."""
    words: WordOptions
    output: Output
    job: ModelAuditOptions
    model: Model
    run: RunArguments
    hosts: HostArguments


def run(arguments: Arguments) -> int:
    from ecdm_jax.report import ci

    if arguments.junit:
        ci.check_junit_path(arguments.junit)
    job, out = arguments.job, arguments.audit or arguments.output.folder("audit")
    needs_no_run = not arguments.run.run and (job.prompts or job.prompt_file or (job.images and not job.against))
    if needs_no_run and not (
        job.images or job.discover or job.adherence or arguments.audit or has_words(arguments.words)
    ):
        raise InputError('Say what to look for, as in --concept "a woman|a man". Or give --run, for its concepts.')
    if arguments.audit:
        audit = decide_again(arguments, out)
    elif has_words(arguments.words) or ((job.discover or job.adherence) and needs_no_run):
        audit = run_from_words(arguments, out)
    else:
        audit = arguments.run.ecdm(job, arguments.hosts).audit(arguments.model, **vars(job), out=out)
    from ecdm_jax.runtime import hosts

    if hosts.is_first():
        report(arguments, audit, out)
    return exit_status(audit.status) if arguments.fail_on_findings else 0


def decide_again(arguments: Arguments, folder: Path) -> "Audit":
    groups = arguments.words, arguments.output, arguments.job, arguments.model, arguments.run, arguments.hosts
    if unused := {name for group in groups for name in changed(group)} - {*names_of(CriteriaOptions), "json"}:
        raise InputError(f"--from decides again in the audit's folder, and reads nothing: leave out `{min(unused)}`.")
    audit = ecdm_jax.Audit.load(folder).decide(**changed(arguments.job))
    audit.save(folder)
    return audit


def run_from_words(arguments: Arguments, out: Path) -> "Audit":
    options, model = changed(arguments.job), arguments.model
    images = options.pop("images", None)
    if images and changed(model):
        raise InputError("`images` audits images that exist: leave out the `model`, its LoRAs and its embeddings.")
    if not (images or model.name):
        raise InputError("Say what the words are to read: a folder with --images, or --model with --prompt.")
    opening = reader_options(
        arguments.words, arguments.run, "batch_size", otherwise="discover" if arguments.job.discover else "adherence"
    )
    arguments.hosts.join()
    reader = ecdm_jax.Reader(**opening)
    return reader.audit(images or model, **options, batch_size=arguments.run.batch_size, out=out)


def report(arguments: Arguments, audit: "Audit", out: Path) -> None:
    from ecdm_jax.report import headlines

    if arguments.junit:
        ecdm_jax.save_junit(audit, arguments.junit)
    print(audit.to_json() if arguments.output.json else audit)
    if step := headlines.next_step(audit, out):
        print(f"\n{step}", file=sys.stderr if arguments.output.json else sys.stdout)
    log.info("The report is %s.", out / "audit.html")
