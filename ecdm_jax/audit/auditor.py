"""The one audit: a source of images, a reader and criteria. Words and a run differ only in what they supply."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.criteria import Request
from ecdm_jax.audit.drawn import SeededModel, model_pictures
from ecdm_jax.audit.folders import NothingInCommon, as_known_classes, folder_pictures, other_pictures
from ecdm_jax.audit.functions import Function, function_pictures
from ecdm_jax.audit.grouping import NONE, Selection
from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.audit.readings import Group, Plan
from ecdm_jax.audit.rounds import UNTESTED_COUNT, SampleSize
from ecdm_jax.audit.run import run_audit
from ecdm_jax.audit.sources import Source, Sources
from ecdm_jax.config.auditing import AuditOptions
from ecdm_jax.config.options import listed
from ecdm_jax.data.tables.prompts import gather_prompts
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import WHOLE_PROMPTS, ConceptReader
from ecdm_jax.readers.thresholds import Thresholds, with_thresholds
from ecdm_jax.runtime.outputs import new_output_folder

log = logging.getLogger(__name__)

OF_EACH_WHOLE_PROMPT = 4  # images

Auditable = Path | Function | SeededModel  # a folder may also hold an earlier audit, if it is the other side


@runtime_checkable
class KnownGroups(Protocol):
    """The classes that exist, each with its prompt and its expected rates. A run has them."""

    def groups(self, class_names: Sequence[str] = ()) -> list[Group]: ...

    def asking_for_each_concept(self) -> list[Group]: ...


@dataclasses.dataclass(frozen=True)
class Auditor:
    """`siglip` opens the encoder that discovers differences."""

    reader: ConceptReader
    provenance: Provenance
    siglip: Callable[[], ImageEncoder]
    known: KnownGroups | None = None

    def with_thresholds(self, thresholds: Thresholds) -> "Auditor":
        provenance = dataclasses.replace(self.provenance, thresholds=thresholds or None)
        return dataclasses.replace(self, reader=with_thresholds(self.reader, thresholds), provenance=provenance)

    def audit(self, pictures: Auditable, against: Auditable | None, options: AuditOptions, out: Path | None) -> Audit:
        if out is None and any(isinstance(each, Function) for each in (pictures, against)):
            out = new_output_folder("audit")
        sources = self.sources(pictures, against, with_prompts_read(options), out)
        return run_audit(sources, Request.of(options), out, self.siglip() if options.discover else None)

    def sources(
        self, pictures: Auditable, against: Auditable | None, options: AuditOptions, out: Path | None
    ) -> Sources:
        """All the prompts are in `options.prompts`."""
        prompts = options.prompts
        if prompts and isinstance(pictures, Path) and (against is None or isinstance(against, Path)):
            raise InputError("`prompts` are for a model or a function to draw. A folder's images have their own.")
        if prompts and self.known:
            return dataclasses.replace(self, known=None).sources(pictures, against, options, out)
        ours = self._audited(pictures, options, out)
        try:
            theirs = self._other(ours, against, options, out) if against else None
        except NothingInCommon:
            if self.reader.vocabulary.concepts or options.group_by or options.classes or ours.generator:
                raise
            log.info("The two sides have no class in common, so they are compared as wholes.")
            return self.sources(pictures, against, dataclasses.replace(options, group_by=NONE), out)
        reference = None
        if folder := Request.of(options).reference:
            reference = other_pictures(ours, self.plan([]), folder, "reference", out)
        return Sources(ours, theirs, reference)

    def plan(self, groups: list[Group]) -> Plan:
        """With no images yet. Where no classes are known, they are those of the groups."""
        vocabulary = self.reader.vocabulary
        if not self.known:
            vocabulary = dataclasses.replace(vocabulary, classes=tuple(str(group.class_name) for group in groups))
        return Plan(
            source="",
            vocabulary=vocabulary,
            reader_key=self.reader.key,
            groups=groups,
            entries=[],
            provenance=self.provenance,
            known_classes=self.known is not None,
            chosen=self.known is not None,
        )

    def _size(self, options: AuditOptions) -> SampleSize:
        """More images of the same whole prompts tell little, so a few of each are drawn."""
        if self.reader.vocabulary == WHOLE_PROMPTS and options.count is None and options.max_count is None:
            return SampleSize(max(OF_EACH_WHOLE_PROMPT, math.ceil(UNTESTED_COUNT / max(len(options.prompts), 1))))
        return SampleSize.of(options.count, options.max_count)

    def _audited(self, pictures: Auditable, options: AuditOptions, out: Path | None) -> Source:
        classes, size = listed(options.classes), self._size(options)
        if not isinstance(pictures, Path):
            if options.group_by is not None:
                raise InputError("`group_by` groups the images of a folder. A generator's classes are its prompts.")
            return self._drawn(pictures, classes, size, options, "images", out)
        if options.max_count is not None:
            raise InputError("Every image of a folder is read: leave out `max_count`.")
        selection = Selection(options.group_by, classes, options.adherence)
        source = folder_pictures(pictures, self.plan([]), self.reader, selection, out)
        return as_known_classes(source, self.known.groups) if self.known else source

    def _other(self, ours: Source, against: Auditable, options: AuditOptions, out: Path | None) -> Source:
        """Against a folder, a generator draws as many of each class as its largest has."""
        if isinstance(against, Path):
            return other_pictures(ours, self.plan([]), against, "against", out)
        if ours.generator:
            size = self._size(options)
            return self._drawn(against, listed(options.classes), size, options, "against", out)
        if options.adherence and self.known:
            raise InputError("With `images` and `adherence`, compare with another folder: give `against_images`.")
        classes = [str(group.class_name) for group in ours.plan.groups] if self.known else []
        size = SampleSize(options.count or max(map(len, ours.plan.members)))
        return self._drawn(against, classes, size, options, "against", out)

    def _drawn(
        self,
        generator: Function | SeededModel,
        classes: list[str],
        size: SampleSize,
        options: AuditOptions,
        folder: str,
        out: Path | None,
    ) -> Source:
        plan, by_prompt = self.plan(self._groups(classes, options)), options.adherence and not self.known
        if isinstance(generator, SeededModel):
            return model_pictures(generator, plan, self.reader, size, folder, by_prompt)
        assert out, "a function's images always go to disk"
        return function_pictures(generator, plan, self.reader, size, out, folder, by_prompt)

    def _groups(self, classes: list[str], options: AuditOptions) -> list[Group]:
        if self.known and options.adherence and classes:
            raise InputError("`adherence` asks for concepts, not classes: leave out `classes`.")
        if self.known:
            return self.known.asking_for_each_concept() if options.adherence else self.known.groups(classes)
        if not options.prompts:
            raise InputError("Say what to draw, with `prompts` or `prompt_file`. Each prompt is a class.")
        if classes:
            raise InputError("Each prompt is a class: give only the `prompts` to audit, and leave out `classes`.")
        return [Group(prompt, prompt) for prompt in options.prompts]


def with_prompts_read(options: AuditOptions) -> AuditOptions:
    prompts = gather_prompts(listed(options.prompts), options.prompt_file)
    return dataclasses.replace(options, prompts=prompts, prompt_file=None)
