"""The commands that take a wider look at a run or a model: audit, evaluate and serve."""

import logging
from argparse import Namespace

from ecdm_jax.cli import tables
from ecdm_jax.cli.loading import checked_run, join_hosts, load_run, open_model, out_folder
from ecdm_jax.errors import InputError, missing_extra, require_range
from ecdm_jax.report import audits
from ecdm_jax.runtime.runs import Run

log = logging.getLogger(__name__)

ECDM_ONLY = ("count", "steps", "guidance", "sampler", "judge", "features", "folders")


def audit(arguments: Namespace) -> int:
    out = out_folder(arguments)
    audits.require_unused(out)
    model, options = open_model(arguments)
    result = model.audit(images=arguments.images, **options)
    from ecdm_jax.runtime import hosts

    if hosts.is_first():
        with hosts.alone():
            document = audits.write_audit(result, audits.corrected_examples(result, model.intervene), out)
        log.info("The report is %s, beside the images and audit.csv.", out / "audit.html")
        if arguments.json:
            tables.print_json(document)
        else:
            tables.print_audit(result)
    hosts.wait()
    if arguments.fail_on_findings and result.status == "undecided" and result.skipped:
        raise InputError(f"{len(result.skipped)} images are blank, noise or off-subject, so the audit is no pass.")
    if arguments.fail_on_findings and result.status == "undecided":
        raise InputError("The audit could decide no pair, so it is no pass. Give it more images, or a better reader.")
    return int(arguments.fail_on_findings and bool(result.findings))


def evaluate(arguments: Namespace) -> int:
    run, out = checked_run(arguments, None), out_folder(arguments)
    if other := arguments.against and Run.open(arguments.against):
        other.require_kind(run.config.kind)
    if run.config.kind == "ecbm" and (unused := [name for name in ECDM_ONLY if getattr(arguments, name)]):
        raise InputError(
            f"--{unused[0].replace('folders', 'images')} is for an ECDM run, and {run.folder} is an ECBM run."
        )
    require_range(arguments, 0, 2**31 - 1, "seed")
    join_hosts(arguments)
    from ecdm_jax.evaluation.classifier import evaluate_classifier
    from ecdm_jax.evaluation.evaluate import Request
    from ecdm_jax.evaluation.evaluate import evaluate as evaluate_ecdm
    from ecdm_jax.report import evaluations
    from ecdm_jax.runtime import hosts

    trained, against = load_run(arguments, run), load_run(arguments, other) if other else None
    if run.config.kind == "ecbm":
        document = evaluate_classifier(trained, against, arguments.data_path, arguments.seed)
    else:
        sampling = trained.sampling(arguments.steps, arguments.guidance, None, arguments.sampler)
        given = {
            name: getattr(arguments, name) for name in ("seed", "count", "judge", "features", "data_path", "folders")
        }
        document = evaluate_ecdm(
            trained, out, Request(sampling, paper=bool(arguments.preset), against=against, **given)
        )
    if hosts.is_first():
        log.info("The report is %s, beside its other forms.", evaluations.write_evaluation(document, run.folder, out))
        if arguments.json:
            tables.print_json(evaluations.with_former_names(document))
        else:
            for table in evaluations.tables(document):
                tables.print_table(table.title, table.header, table.rows)
    hosts.wait()
    return 0


def fetch_inception(arguments: Namespace) -> int:
    from ecdm_jax.encoders.inception_file import fetch

    tables.say(f"The weights are in {fetch(arguments.file)}. evaluate now reports FID, KID and IS.")
    return 0


def serve(arguments: Namespace) -> int:
    run = checked_run(arguments, "ecdm")
    if arguments.port is not None and not 0 < arguments.port < 2**16:
        raise InputError(f"The port is {arguments.port}, but must be from 1 to 65535.")
    with missing_extra("serve"):
        from ecdm_jax.serve import page
    from ecdm_jax.model import ECDM
    from ecdm_jax.serve.actions import Actions

    page.serve(Actions(ECDM(load_run(arguments, run)), run.vocabulary.groups), arguments.port)
    return 0
