"""Open the run or the reader that a command names. Whatever can be checked without JAX is checked first."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import ecdm_jax
from ecdm_jax.config.jobs import SamplerOptions
from ecdm_jax.config.loading import ECDM_ONLY, EncoderOptions, LoadOptions, WordOptions
from ecdm_jax.config.options import Flag, changed, listed, names_of
from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.data.pictures.listing import list_images
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.runs import Run, newest_run

log = logging.getLogger(__name__)

ImagePaths = Annotated[Sequence[Path], Flag("IMAGE_OR_DIR", "images", Path, several=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunArguments(LoadOptions):
    """The run."""

    run: Annotated[Path | None, Flag("RUN")] = None
    """The folder that train wrote, or builtin:demo. By default, the newest under runs/."""

    def checked(self, kind: str | None, job: Any = None) -> Run:
        """`kind` is the kind of run that the command needs, if it needs one. `job` has its options."""
        run, given = Run.open(self.run or newest_run(kind)), changed(self) | (changed(job) if job else {})
        if self.run is None:
            log.info("Using the newest run, %s.", run.folder)
        if kind:
            run.require_kind(kind)
        for name in listed(given.get("class_name")) + listed(given.get("classes")):
            run.vocabulary.class_index(name)
        run.vocabulary.settings(given.get("settings", ()))
        if run.config.kind == "ecbm" and (unused := [name for name in ("prompt", *ECDM_ONLY) if name in given]):
            raise InputError(f"`{unused[0]}` is for an ECDM run, and {run.folder} is an ECBM run.")
        if run.config.kind == "ecdm" and isinstance(job, SamplerOptions):
            run.config.sampling.overridden(job.steps, job.guidance, given.get("eta"), given.get("sampler"))
        return run

    def require_only(self, *usable: str, instead: str) -> None:
        """For a command that works with no run. `instead` says what does so."""
        if unused := changed(self).keys() - set(usable):
            raise needs_run(min(unused), instead)

    def open(self, run: Run) -> Any:
        """As an `ECDM` or an `ECBM`."""
        kind = ecdm_jax.ECDM if run.config.kind == "ecdm" else ecdm_jax.ECBM
        return kind.load(run.folder, **{name: getattr(self, name) for name in names_of(LoadOptions)})

    def ecdm(self, job: Any = None, hosts: "HostArguments | None" = None) -> "ecdm_jax.ECDM":
        run = self.checked("ecdm", job)
        if hosts:
            hosts.join()
        return self.open(run)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HostArguments:
    """Many hosts."""

    distributed: bool = False
    """Share the work with the other hosts of a SLURM job or a TPU pod."""
    coordinator: Annotated[str | None, Flag("HOST:PORT")] = None
    """Without SLURM: the first host's address."""
    hosts: int | None = None
    """With that: how many hosts there are."""
    host_index: int | None = None
    """With that: which of the hosts this is, from 0."""

    def join(self) -> None:
        """Before anything else touches a device."""
        if not changed(self):
            return
        if not self.distributed and None in (self.coordinator, self.hosts, self.host_index):
            raise InputError("Give all of --coordinator, --hosts and --host-index, or --distributed to detect them.")
        import jax

        try:
            jax.distributed.initialize(self.coordinator, self.hosts, self.host_index)
        except ValueError as error:
            raise InputError(
                f"Cannot join the other hosts: {error}\n--distributed needs SLURM, Open MPI or a TPU pod."
            ) from error
        if jax.default_backend() == "cpu":
            from wurlitzer import pipes

            from ecdm_jax.runtime import hosts

            with pipes(stderr=None):  # Gloo announces its first connection on stdout, which is kept for the results
                hosts.wait()


def needs_run(name: str, instead: str) -> InputError:
    return InputError(f"`{name}` needs a run, and {instead} without one. Leave one of them out.")


def has_words(words: WordOptions) -> bool:
    """Whether the command was given words in place of a run."""
    if changed(words).keys() == {"subject"}:
        raise InputError("--subject goes with --concept, --concept-file or --labels. A run knows its own subject.")
    return bool(changed(words))


def reader_options(words: WordOptions, run: RunArguments, *usable: str, otherwise: str = "discover") -> dict[str, Any]:
    """What `Reader` takes. `usable` are the run's other options that the command uses without one.

    With no words, the option `otherwise` is the reason that no run is used.
    """
    named_by = next(iter(changed(words)), otherwise)
    if run.run:
        raise InputError(f"`{named_by}` and --run are two ways to name the concepts. Give only one of them.")
    run.require_only(*names_of(EncoderOptions), *usable, instead=f"`{named_by}` reads")
    return changed(words) | {name: x for name, x in changed(run).items() if name in names_of(EncoderOptions)}


def readable(sources: Sequence[Any]) -> tuple[list[Any], int]:
    """The images that can be read, and the exit status. Each of the others is named, and the job goes on."""
    good, errors = [], []
    for path in list_images(sources):
        try:
            read_image(path)
            good.append(path)
        except InputError as error:
            errors.append(error)
    for fault in errors if good else errors[:-1]:
        log.warning("%s Skipped.", fault)
    if errors and not good:
        raise errors[-1]
    return good, 2 if errors else 0
