"""`Reader`: concepts read from images by their names, with no run. It audits and repairs with them."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import ecdm_jax.report.presenters  # noqa: F401 - registers how results are shown and saved
from ecdm_jax.api.repair import run_repair
from ecdm_jax.api.sides import sides_of
from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.auditor import Auditor
from ecdm_jax.audit.functions import Draw
from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.config.auditing import ModelAuditOptions, RepairOptions
from ecdm_jax.config.jobs import MethodOptions, SamplerOptions
from ecdm_jax.config.loading import Paths, WordOptions
from ecdm_jax.config.options import changed, listed, names_of
from ecdm_jax.data.datasets.label_tables import LabelTable, gather_labels, table_vocabulary
from ecdm_jax.data.phrases import Phrase, as_words, parse_concepts
from ecdm_jax.data.pictures.images import Images, each_source
from ecdm_jax.data.pictures.listing import list_images
from ecdm_jax.data.tables.reading import read_lines
from ecdm_jax.encoders.files import NotDownloaded
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError, check_precision
from ecdm_jax.readers.pixels import PixelReader, pixel_encoders
from ecdm_jax.readers.results import Interpretation, interpretations
from ecdm_jax.repair.job import Job, as_audited
from ecdm_jax.repair.results import Repair
from ecdm_jax.report import audits, checks
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import shareable_path
from ecdm_jax.runtime.presentable import Results
from ecdm_jax.tasks.inspected import InspectedModel
from ecdm_jax.weights.files import canonical_id

log = logging.getLogger(__name__)


class Reader:
    """Reads concepts from images, from words alone or with a few labels.

    It takes `WordOptions` and `EncoderOptions` as keywords. With `labels` and no `concepts`, the tables' columns are
    the concepts. Only `audit(discover=True)` works without any.

    Example:
        ```python
        reader = Reader(["a hat", "smiling"], subject="face")
        reader.read("portrait.jpg")[0].concepts  # {"a hat": 0.01, "smiling": 0.93}
        ```
    """

    def __init__(
        self, concepts: str | Iterable[str] = (), *, encoders: Paths = (), precision: str | None = None, **options: Any
    ) -> None:
        words, self._encoders = WordOptions(concepts=concepts, **options), listed(encoders)
        self._subject, self._precision = words.subject, precision or "auto"
        check_precision(self._precision)
        in_file = [] if words.concept_file is None else read_lines(Path(words.concept_file), "concept")
        vocabulary = parse_concepts(listed(concepts) + in_file)
        self._tables = [LabelTable.read(Path(path), vocabulary) for path in listed(words.labels)]
        self._vocabulary = table_vocabulary(self._tables) if self._tables and not vocabulary.concepts else vocabulary
        self._labelled: list[Path] = []
        self._audited_key: str | None = None
        for name in self.concept_names:
            if (phrase := Phrase.of(name, self._subject)).absent:
                shown = f"{phrase.present!r} and " if phrase.present else ""
                log.info("%r is read as %sthe absence of %r.", name, shown, phrase.absent)

    @classmethod
    def of_audit(cls, audit: Audit | str | Path, **options: Any) -> "Reader":
        """The reader that made an audit from words. Any options, such as `labels`, take the place of its own."""
        plan = (audit if isinstance(audit, Audit) else Audit.load(audit)).readings.plan
        made = plan.provenance
        own: dict[str, Any] = {"subject": made.subject, "labels": made.label_files or made.labels or ()}
        own["encoders"] = made.encoder_files or made.encoders or ()
        if not options.keys() & {"concepts", "concept_file"}:
            own["concepts"] = as_words(plan.vocabulary)
        reader = cls(**own | options)
        if own["labels"] and not options:
            reader._audited_key = plan.reader_key
        return reader

    @property
    def concept_names(self) -> tuple[str, ...]:
        """The concepts, each named by its text."""
        return self._vocabulary.concepts

    @property
    def labelled_images(self) -> tuple[Path, ...]:
        """The files that the reader has learned from. They are found when it first reads."""
        return tuple(self._labelled)

    def read(self, images: Images) -> Results[Interpretation]:
        """The probability of each concept in each image. Images are paths, folders, PIL images, arrays or tensors."""
        self._require_concepts()
        if not (found := list_images(sources := each_source(images))):
            return Results()
        paths = [source for source in sources if isinstance(source, Path)]
        reader = self._ready(list(dict.fromkeys(path if path.is_dir() else path.parent for path in paths)))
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
        if not given.discover or given.adherence or given.expect or given.verify:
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
        audit = self._auditor(folder).audit(ours, theirs, given, None if out is None else Path(out))
        if out is not None:
            hosts.on_first(lambda: self._write(audit, Path(out)))
        return audit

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

        def job_for(repaired: Model, audited: Audit | None) -> Job:
            inspected = as_audited(self._open(repaired, batch_size), audited, given)
            auditor = self._auditor(_folder_of(audited) if audited else None)
            return Job.of(inspected, auditor, self._both_encoders, None, audited, given, config or RepairConfig())

        return run_repair(job_for, audit, model, given, out)

    def _open(self, model: Model, batch_size: int | None, like: InspectedModel | None = None) -> InspectedModel:
        return InspectedModel.open(model, self._precision, batch_size, like.backbone if like else None)

    def _auditor(self, folder: Path | None) -> Auditor:
        reader = self._ready([folder] if folder else [])
        provenance = Provenance(
            encoders=[shareable_path(encoder.id) for encoder in reader.encoders],
            encoder_files=[canonical_id(name) for name in self._encoders],
            subject=self._subject,
            labels=[shareable_path(each.table.path) for each in self._tables],
            label_files=[str(each.table.path.resolve()) for each in self._tables],
        )
        return Auditor(reader, provenance, lambda: reader.encoders[0])

    def _both_encoders(self) -> Sequence[ImageEncoder]:
        """SigLIP, and DINOv2 for a second look, where that can be had."""
        try:
            encoders = pixel_encoders(self._encoders, labelled=True, precision=self._precision)
            encoders[-1].download()
        except NotDownloaded as error:
            log.warning("%s\nSo nothing but the reader looks for half-drawn concepts.", error)
            return self._pixels.encoders
        return [self._pixels.encoders[0], *encoders[1:]]

    def _write(self, audit: Audit, out: Path) -> None:
        audits.write_audit(audit, out)
        if not all(rate.checks for rate in audit.rates):
            checks.advise(audit.samples, self.labelled_images, out)

    def _require_concepts(self) -> None:
        if not self.concept_names:
            raise InputError('Name at least one concept, such as "a hat", or give a table of labels.')

    @functools.cached_property
    def _pixels(self) -> PixelReader:
        encoders = pixel_encoders(self._encoders, bool(self._tables), precision=self._precision)
        return PixelReader(self._vocabulary, self._subject, encoders)

    def _ready(self, folders: Sequence[Path]) -> PixelReader:
        """The labels are fitted on first use, because their paths may start from the folder that is read."""
        if self._tables and not self._labelled:
            labelled = gather_labels(self._tables, self._vocabulary, folders)
            self._pixels.learn(labelled.pictures, labelled.labels, labelled.fair)
            self._labelled = labelled.pictures
        if self._audited_key not in (None, self._pixels.key):
            raise InputError(
                "The labels, their images or the encoders have changed since the audit, so this is another reader. "
                "To use it all the same, give its `labels` again."
            )
        return self._pixels


def _refuse(options: Any, names: set[str], cause: str) -> None:
    if unusable := changed(options).keys() & names:
        raise InputError(f"`{min(unusable)}` {cause}. Leave it out.")


def _folder_of(audit: Audit) -> Path | None:
    """The folder whose images it read, from which the paths of labels may start."""
    first = audit.readings.plan.entries[0]
    return first.path and first.path.parents[len(Path(first.name).parts) - 1]
