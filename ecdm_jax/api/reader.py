"""`Reader`: concepts read from images by their names, with no run. It audits and repairs with them."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import ecdm_jax.report.presenters  # noqa: F401 - registers how results are shown and saved
from ecdm_jax.api.compare import Candidates, named_candidates, run_comparison
from ecdm_jax.api.readers import Readers
from ecdm_jax.api.repair import run_repair
from ecdm_jax.api.sides import sides_of
from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.auditor import Auditor
from ecdm_jax.audit.comparison import Comparison
from ecdm_jax.audit.functions import Draw
from ecdm_jax.audit.readings import Plan
from ecdm_jax.audit.store import Store
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.config.auditing import CompareOptions, ModelAuditOptions, RepairOptions
from ecdm_jax.config.jobs import MethodOptions, SamplerOptions
from ecdm_jax.config.loading import Paths, WordOptions
from ecdm_jax.config.options import changed, listed, names_of
from ecdm_jax.data.phrases import as_words
from ecdm_jax.data.pictures.images import Images, each_source
from ecdm_jax.data.pictures.listing import list_images
from ecdm_jax.errors import InputError
from ecdm_jax.readers.external import prepare
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.readers.results import Interpretation, interpretations
from ecdm_jax.readers.thresholds import with_thresholds
from ecdm_jax.repair.job import Job, as_audited
from ecdm_jax.repair.results import Repair
from ecdm_jax.report import audits, checks
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.presentable import Results
from ecdm_jax.tasks.inspected import InspectedModel


class Reader:
    """Reads concepts from images: from words, with a few labels, or through a server, a function or a table of scores.

    It takes `WordOptions` and `EncoderOptions` as keywords. With `labels` or `scores` and no `concepts`, the tables'
    columns are the concepts. Without any, `adherence=True` holds each image against its whole prompt, and
    `discover=True` finds differences.

    Example:
        ```python
        reader = Reader(["a hat", "smiling"], subject="face")
        reader.read("portrait.jpg")[0].concepts  # {"a hat": 0.01, "smiling": 0.93}
        ```
    """

    def __init__(
        self, concepts: str | Iterable[str] = (), *, encoders: Paths = (), precision: str | None = None, **options: Any
    ) -> None:
        self._readers = Readers(WordOptions(concepts=concepts, **options), listed(encoders), precision or "auto")
        self._audited: Plan | None = None

    @classmethod
    def of_audit(cls, audit: Audit | str | Path, **options: Any) -> "Reader":
        """The reader that made an audit from words. Any options, such as `labels`, take the place of its own."""
        readings = (audit if isinstance(audit, Audit) else Audit.load(audit)).readings
        plan, made = readings.plan, readings.plan.provenance
        if made.encoders is None and not made.run and not options.keys() & {"function", "reader_url", "concepts"}:
            advice = "Give `reader_url` and `reader_model`, or name the concepts with `concepts`, for words to read."
            if readings.reader.method == "function":
                advice = "In Python, give it again as `function`. Or name the concepts with `concepts`."
            raise InputError(
                f"The reader of that audit was a {readings.reader.method}, which it does not keep. {advice}"
            )
        own: dict[str, Any] = {"subject": made.subject, "labels": made.label_files or made.labels or ()}
        own["encoders"] = made.encoder_files or made.encoders or ()
        if not options.keys() & {"concepts", "concept_file"}:
            own["concepts"] = as_words(plan.vocabulary)
        reader = cls(**own | options)
        if own["labels"] and not options:
            reader._audited = plan
        return reader

    @property
    def concept_names(self) -> tuple[str, ...]:
        """The concepts, each named by its text."""
        return self._readers.vocabulary.concepts

    @property
    def labelled_images(self) -> tuple[Path, ...]:
        """The files that the reader has learned from. They are found when it first reads."""
        return tuple(self._readers.labelled)

    def read(self, images: Images) -> Results[Interpretation]:
        """The probability of each concept in each image. Images are paths, folders, PIL images, arrays or tensors."""
        self._require_concepts()
        if not (found := list_images(sources := each_source(images))):
            return Results()
        paths = [source for source in sources if isinstance(source, Path)]
        reader = self._ready(list(dict.fromkeys(path if path.is_dir() else path.parent for path in paths)))
        prepare(reader, [""] * len(found))
        return Results(interpretations(reader, found, reader.read(found), [None] * len(found)))

    def audit(
        self,
        images: str | Path | Model | Draw,
        *,
        batch_size: int | None = None,
        out: str | Path | None = None,
        **options: Any,
    ) -> Audit:
        """How often each concept appears in each class of images, and whether that is as expected.

        It takes `AuditOptions`. A model also takes `steps`, `guidance`, `negative_prompt` and `against`.

        Args:
            images: A folder; a `config.Model`; or any function from a list of prompts and a list of seeds to images.
                The last two need `prompts`.
            batch_size: How many images to draw at once. A function is asked for one, by default.
            out: A folder for all that the command writes. The readings are saved as they are made, so the same call
                resumes, and one with other expectations or checks reads nothing again.
        """
        given = ModelAuditOptions(**options)
        if not given.adherence and (not given.discover or given.expect or given.verify):
            self._require_concepts()
        has_model = isinstance(images, Model) or (given.against is not None and not callable(given.against))
        _refuse(given, names_of(MethodOptions) | {"prompt_template"}, "needs a run, and words read without one")
        _refuse(given, set() if has_model else {*names_of(SamplerOptions), "negative_prompt"}, "is for a `model`")
        model = (
            self._open(images, batch_size).prompted_with(given).sampled_with(given)
            if isinstance(images, Model)
            else None
        )

        def other_model(other: str | Model) -> InspectedModel:
            opened = self._open(Model.of(other), batch_size, model).prompted_with(given).sampled_with(given)
            return dataclasses.replace(opened, sampling=model.sampling) if model else opened

        folder = Path(images) if isinstance(images, str | Path) else None
        ours, theirs = sides_of(model or folder or cast("Draw", images), given, other_model, batch_size)
        _require_existing([ours, theirs])
        auditor = self._auditor(_folders([ours, theirs, given.expect]), given.adherence)
        audit = auditor.audit(ours, theirs, given, None if out is None else Path(out))
        if out is not None:
            hosts.on_first(lambda: self._write(audit, Path(out)))
        return audit

    def compare(
        self, candidates: Candidates, *, batch_size: int | None = None, out: str | Path | None = None, **options: Any
    ) -> Comparison:
        """Rank generators by `expect` or by `adherence`, on the same prompts and seeds. It takes `CompareOptions`.

        Args:
            candidates: Folders, `config.Model`s or functions, as in `audit`. A dict gives their names.
            batch_size: As in `audit`.
            out: A folder for all that the command writes. By default, a new one under outputs/.

        Example:
            ```python
            models = [Model(f"step-{step}.safetensors") for step in (500, 1000, 2000)]
            Reader("a hat").compare(models, prompts=["a nurse"], expect="hats.csv", out="compare").best
            ```
        """
        given = CompareOptions(**options)
        if not given.adherence:
            self._require_concepts()
        _refuse(given, names_of(MethodOptions) | {"prompt_template"}, "needs a run, and words read without one")
        named = named_candidates(
            candidates, given, lambda x: self._open(x, batch_size).prompted_with(given).sampled_with(given), batch_size
        )
        _require_existing(named.values())
        return run_comparison(
            self._auditor(_folders([*named.values(), given.expect]), given.adherence), named, given, out
        )

    def repair(
        self,
        audit: Audit | str | Path | None = None,
        *,
        model: str | Model | None = None,
        config: RepairConfig | None = None,
        batch_size: int | None = None,
        out: str | Path | None = None,
        **options: Any,
    ) -> Repair:
        """As `ECDM.repair`, with the model as its own teacher: it is asked for each concept in words.

        Example:
            ```python
            reader = Reader("a woman|a man")
            reader.repair(model="my.safetensors", prompt="a photo of a nurse", settings={"a man": 0.5}, out="fix")
            ```
        """
        given = RepairOptions(**options)
        self._require_concepts()
        _refuse(given, {"prompt_template"}, "needs a run, and words repair without one")
        _refuse(self._readers.words, {"scores"}, "cannot read the new images that a repair draws")

        def job_for(repaired: Model, audited: Audit | None) -> Job:
            inspected = as_audited(self._open(repaired, batch_size), audited, given)
            auditor = self._auditor(_folders([audited and _folder_of(audited)]))
            encoders = self._readers.for_side_effects
            return Job.of(inspected, auditor, encoders, None, audited, given, config or RepairConfig())

        return run_repair(job_for, audit, model, given, out)

    def _open(self, model: Model, batch_size: int | None, like: InspectedModel | None = None) -> InspectedModel:
        return InspectedModel.open(model, self._readers.precision, batch_size, like.backbone if like else None)

    def _auditor(self, folders: Sequence[Path], adherence: bool = False) -> Auditor:
        return Auditor(self._ready(folders, adherence), self._readers.provenance(), self._readers.siglip)

    def _write(self, audit: Audit, out: Path) -> None:
        audits.write_audit(audit, out)
        if checks.can_be_taught(audit):
            checks.advise(audit.samples, self.labelled_images, out, checks.checked_concepts(audit))

    def _require_concepts(self) -> None:
        if not self.concept_names:
            raise InputError('Name at least one concept, such as "a hat", or give a table of labels.')

    def _ready(self, folders: Sequence[Path], adherence: bool = False) -> ConceptReader:
        reader = self._readers.of(folders, adherence)
        plan = self._audited
        if plan and with_thresholds(reader, plan.provenance.thresholds).key != plan.reader_key:
            raise InputError(
                "The labels, their images or the encoders have changed since the audit, so this is another reader. "
                "To use it all the same, give its `labels` again."
            )
        return reader


def _refuse(options: Any, names: set[str], cause: str) -> None:
    if unusable := changed(options).keys() & names:
        raise InputError(f"`{min(unusable)}` {cause}. Leave it out.")


def _require_existing(sides: Iterable[object]) -> None:
    """Before the tables are read, whose rows would be blamed for a mistyped folder."""
    for side in sides:
        if isinstance(side, Path) and not side.exists():
            raise InputError(f"{side} is not a folder.")


def _folders(sides: Iterable[object]) -> list[Path]:
    """Those that are folders of images. An earlier audit has its readings."""
    folders = [Path(side) for side in sides if isinstance(side, str | Path) and Path(side).is_dir()]
    return folders[:1] + [folder for folder in folders[1:] if not Store(folder).holds_audit]


def _folder_of(audit: Audit) -> Path | None:
    """The folder whose images it read, from which the paths of labels may start."""
    first = audit.readings.plan.entries[0]
    return first.path and first.path.parents[len(Path(first.name).parts) - 1]
