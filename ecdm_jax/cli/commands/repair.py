"""`ecdm repair`: a LoRA that mends an audit's findings, and an audit that shows whether it did."""

import dataclasses
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ecdm_jax.cli import tables
from ecdm_jax.cli.flags import HOSTS, MANY, MODEL, PROMPTS, RUN, add_flags, keywords
from ecdm_jax.cli.loading import inspected_model, open_ecdm, out_folder
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.config.repair import METHODS

log = logging.getLogger(__name__)

TRAINING = {
    "--rank": ("rank", "the LoRA's rank"),
    "--train-steps": ("steps", "training steps"),
    "--pictures": ("pictures", "pictures that ECDM draws to teach each mended prompt"),
    "--accumulate": ("accumulate", "split each training batch into this many pieces, to save memory"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", type=Path, metavar="AUDIT_DIR", help="mend this audit's findings, in the model that it audited")
    add("--class", dest="classes", **MANY, metavar="NAME", help="mend only this class; may be repeated")
    add("--prompt", metavar="TEXT", help="with --set: mend this prompt, in place of a class")
    add(
        "--set",
        dest="settings",
        **MANY,
        metavar='"NAME=SHARE"',
        help="with no audit: the share of pictures that should show a concept",
    )
    add("--keep", nargs="+", action="extend", default=[], metavar="PROMPT", help="also hold these prompts as they are")
    add("--count", type=int, default=32, metavar="N", help="pictures of each prompt for the proof (default: 32)")
    add("--seed", type=int, metavar="S", help="the proof's seed (default: the one after the audit's)")
    add("--method", choices=METHODS, help="closed-form takes seconds, but mends less (default: distillation)")
    for flag, (field, meaning) in TRAINING.items():
        add(
            flag,
            type=int,
            metavar="N",
            help=f"{meaning} (default: {getattr(RepairConfig, field) or 'by the memory'})",
        )
    add("--learning-rate", type=float, metavar="R", help=f"(default: {RepairConfig.optimiser.learning_rate})")
    add_flags(parser, f"{MODEL} {PROMPTS} --steps --guidance --out {HOSTS} {RUN} --json")


def run(arguments: Namespace) -> int:
    """Exits 1 if a finding remains, or anything has regressed."""
    from ecdm_jax.report import repairs
    from ecdm_jax.runtime import hosts
    from ecdm_jax.tasks.repairing.targets import Audited

    given, out, model = vars(arguments), out_folder(arguments), inspected_model(arguments)
    config = training_config(arguments)
    audited = Audited.of(given["from"]) if given["from"] else None
    if audited and not (audited.findings or arguments.settings):
        return nothing_to_repair(arguments)
    if audited and not arguments.run:
        arguments.run = next(filter(Path.is_dir, map(Path, audited.origin.get("run", ()))), None)
    options = keywords(arguments, "--classes --prompt --set --keep --count --seed --steps --guidance --prompt-template")
    result = open_ecdm(arguments).repair(
        given["from"],
        model=None if model == Model() else model,
        negative_prompt=arguments.negative_prompt or None,
        config=config,
        out=out,
        **options,
    )
    if not (result.lora and result.audit):
        return nothing_to_repair(arguments)
    proof = result._proof()
    if hosts.is_first():
        result.save(out)
        if arguments.json:
            tables.print_json(repairs.summary(proof, result.lora))
        else:
            print(repairs.headline(proof), *repairs.notes(proof), sep="\n")
            for heading, lines in repairs.outcome_lines(proof).items():
                print(f"\n{heading}", *(line.text for line in lines), sep="\n  ")
        log.info("The LoRA is %s, and the report is %s.", result.lora, out / "repair.html")
    hosts.wait()
    return 0 if result.succeeded else 1


def training_config(arguments: Namespace) -> RepairConfig:
    values = {field: vars(arguments)[flag[2:].replace("-", "_")] for flag, (field, _) in TRAINING.items()}
    values["method"] = arguments.method
    if arguments.learning_rate is not None:
        values["optimiser"] = dataclasses.replace(RepairConfig.optimiser, learning_rate=arguments.learning_rate)
    return RepairConfig(**{name: value for name, value in values.items() if value is not None})


def nothing_to_repair(arguments: Namespace) -> int:
    message = f"The audit has no finding{' in these classes' * bool(arguments.classes)}, so there is nothing to repair."
    if arguments.json:
        log.info(message)
        from ecdm_jax.repair import Repair

        print(Repair().to_json())
    else:
        print(message)
    return 0
