"""`ecdm compare`: which checkpoint, LoRA or folder is best."""

import dataclasses
import logging
import re
import sys
from pathlib import Path
from typing import Annotated

import ecdm_jax
from ecdm_jax.cli.loading import HostArguments, RunArguments, has_words, reader_options
from ecdm_jax.cli.output import Output
from ecdm_jax.config import Model
from ecdm_jax.config.auditing import CompareOptions
from ecdm_jax.config.loading import WordOptions
from ecdm_jax.config.options import NO_FLAG, Flag, changed
from ecdm_jax.errors import InputError

log = logging.getLogger(__name__)

STRENGTHS = re.compile(r"(?P<file>.+):(?P<strengths>[-+\d.e]+(, ?[-+\d.e]+)+)")


@dataclasses.dataclass(frozen=True)
class SharedByModels(Model):
    """What all the models have in common."""

    name: Annotated[str | None, NO_FLAG] = None
    loras: Annotated[tuple[str, ...], NO_FLAG] = ()

    def __post_init__(self) -> None:
        """Each model is checked once it has its name."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    models: Annotated[tuple[str, ...], Flag("ID_DIR_OR_FILE", "--model", several=True)] = ()
    """The models to rank. By default, the run's backbone."""
    loras: Annotated[tuple[str, ...], Flag("FILE[:STRENGTH,...]", "--lora", several=True)] = ()
    """Rank each of these LoRAs on each model, at each of its strengths. At 0, that is the model without it."""
    folders: Annotated[tuple[Path, ...], Flag("DIR", "--images", Path, several=True)] = ()
    """In place of models: folders of their images."""
    words: WordOptions
    output: Output
    job: CompareOptions
    shared: SharedByModels
    run: RunArguments
    hosts: HostArguments


def run(arguments: Arguments) -> int:
    from ecdm_jax.report import comparisons
    from ecdm_jax.runtime import hosts

    job, out, candidates = arguments.job, arguments.output.folder("compare"), candidates_of(arguments)
    needs_no_run = not arguments.run.run and (job.prompts or job.prompt_file or arguments.folders)
    if has_words(arguments.words) or (job.adherence and needs_no_run):
        opening = reader_options(arguments.words, arguments.run, "batch_size", otherwise="adherence")
        arguments.hosts.join()
        reader = ecdm_jax.Reader(**opening)
        result = reader.compare(candidates, batch_size=arguments.run.batch_size, out=out, **changed(job))
    elif needs_no_run:
        raise InputError("Say what to rank by: --adherence, or --concept with --expect. Or give --run, for its rates.")
    else:
        result = arguments.run.ecdm(job, arguments.hosts).compare(candidates, out=out, **changed(job))
    if hosts.is_first():
        print(result.to_json() if arguments.output.json else result)
        if step := comparisons.next_step(result, out):
            print(f"\n{step}", file=sys.stderr if arguments.output.json else sys.stdout)
        log.info("The report is %s.", out / "compare.html")
    return 0


def candidates_of(arguments: Arguments) -> list[Path | Model]:
    shared = changed(arguments.shared)
    if arguments.folders and (arguments.models or arguments.loras or shared):
        raise InputError("--images ranks images that exist: leave out the models, their LoRAs and their settings.")
    if arguments.folders:
        return list(arguments.folders)
    loras = []
    for text in arguments.loras:
        found = STRENGTHS.fullmatch(text)
        loras += [f"{found['file']}:{x.strip()}" for x in found["strengths"].split(",")] if found else [text]
    without = [text for text in loras if re.search(r":0(\.0*)?$", text)]
    loras = [text for text in loras if text not in without[1:] or text == without[0]]  # one baseline serves all
    names: list[str | None] = [*arguments.models] or [None]
    added: list[tuple[str, ...]] = [(lora,) for lora in loras] or [()]
    return [Model(name, each, **shared) for name in names for each in added]
