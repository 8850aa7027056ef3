"""From a user's words, labels, scores, function or server to the reader that they stand for."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.concepts import fold
from ecdm_jax.config.loading import WordOptions
from ecdm_jax.config.options import listed
from ecdm_jax.data.datasets.label_tables import LabelTable, gather_labels, table_vocabulary
from ecdm_jax.data.datasets.score_tables import ScoreTable
from ecdm_jax.data.phrases import Phrase, parse_concepts
from ecdm_jax.data.tables.reading import read_lines
from ecdm_jax.encoders.files import NotDownloaded
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError, check_precision
from ecdm_jax.readers.chat import Chat
from ecdm_jax.readers.external import ExternalReader
from ecdm_jax.readers.function import FunctionReader
from ecdm_jax.readers.interface import WHOLE_PROMPT, WHOLE_PROMPTS, ConceptReader
from ecdm_jax.readers.pixels import PixelReader, pixel_encoders
from ecdm_jax.readers.prompt_scores import PromptScorer
from ecdm_jax.readers.server import ServerReader
from ecdm_jax.readers.table import TableReader
from ecdm_jax.runtime.outputs import shareable_path
from ecdm_jax.weights.files import canonical_id

log = logging.getLogger(__name__)

WHOLE_PROMPT_COLUMNS = ("adherence", WHOLE_PROMPT)


class Readers:
    """The tables are read at once, so that a mistake in one shows early. No model is opened until it is needed."""

    def __init__(self, words: WordOptions, encoders: Sequence[str], precision: str) -> None:
        check_precision(precision)
        self.words, self.encoders, self.precision = words, encoders, precision
        in_file = [] if words.concept_file is None else read_lines(Path(words.concept_file), "concept")
        self.vocabulary = parse_concepts(listed(words.concepts) + in_file)
        self._scores: list[ScoreTable] = []
        for path in listed(words.scores):
            self._scores.append(ScoreTable.read(Path(path), self.vocabulary))
            self.vocabulary = self._scores[0].vocabulary
        self._labels = [LabelTable.read(Path(path), self.vocabulary) for path in listed(words.labels)]
        if self._labels and not self.vocabulary.concepts:
            self.vocabulary = table_vocabulary(self._labels)
        self.labelled: list[Path] = []
        self._chat = Chat(words.reader_url, str(words.reader_model), words.reader_timeout) if words.reader_url else None
        for name in () if words.is_external else self.vocabulary.concepts:
            if (phrase := Phrase.of(name, words.subject)).absent:
                shown = f"{phrase.present!r} and " if phrase.present else ""
                log.info("%r is read as %sthe absence of %r.", name, shown, phrase.absent)

    def of(self, folders: Sequence[Path], adherence: bool = False) -> ConceptReader:
        """`folders` are those that will be read. The paths in the tables may start from them."""
        names = [fold(name) for name in self.vocabulary.concepts]
        is_whole = adherence and (not names or (len(names) == 1 and names[0] in WHOLE_PROMPT_COLUMNS))
        if is_whole and self._labels:
            raise InputError(
                "`labels` are for concepts. For whole prompts, give your answers as checks, with `verify`."
            )
        reader: PixelReader | ExternalReader
        if self._scores:
            if not folders:
                raise InputError("`scores` are those of images that exist. Give their folder, and no model.")
            reader, self.labelled = (
                TableReader(self._scores, WHOLE_PROMPTS if is_whole else self.vocabulary, folders),
                [],
            )
        elif is_whole:
            return self._of_whole_prompts
        else:
            reader = self._of_concepts
        if self._labels and not self.labelled:
            labelled = gather_labels(self._labels, self.vocabulary, folders)
            reader.learn(labelled.pictures, labelled.labels, labelled.fair)
            self.labelled = labelled.pictures
        if isinstance(reader, PixelReader):
            reader.require_readable()
        return reader

    @functools.cached_property
    def _of_concepts(self) -> PixelReader | ExternalReader:
        if self.words.function:
            return FunctionReader(self.words.function, self.vocabulary)
        if self._chat:
            return ServerReader(self._chat, self.vocabulary, self.words.subject, self.words.reader_requests)
        return PixelReader(self.vocabulary, self.words.subject, self._opened)

    @functools.cached_property
    def _of_whole_prompts(self) -> ConceptReader:
        if self.words.function:
            return FunctionReader(self.words.function, WHOLE_PROMPTS)
        if self._chat:
            return ServerReader(self._chat, WHOLE_PROMPTS, self.words.subject, self.words.reader_requests)
        return PromptScorer(self.siglip(), self.words.subject)

    @functools.cached_property
    def _opened(self) -> list[ImageEncoder]:
        return pixel_encoders(
            self.encoders, bool(self._labels) and not self.words.is_external, precision=self.precision
        )

    def siglip(self) -> ImageEncoder:
        return self._opened[0]

    def for_side_effects(self) -> Sequence[ImageEncoder]:
        """SigLIP, and DINOv2 for a second look, as far as they can be had."""
        found: list[ImageEncoder] = []
        try:
            self.siglip().download()
            found.append(self.siglip())
            second = pixel_encoders(self.encoders, labelled=True, precision=self.precision)[1]
            second.download()
            found.append(second)
        except NotDownloaded as error:
            missed = "half-drawn concepts" if found else "side effects or half-drawn concepts"
            log.warning("%s\nSo nothing but the reader looks for %s.", error, missed)
        return found

    def provenance(self) -> Provenance:
        """A server's address is left out: it may be private, and only a user who gives it again sends images there."""
        return Provenance(
            encoders=None if self.words.is_external else [shareable_path(encoder.id) for encoder in self._opened],
            encoder_files=[canonical_id(name) for name in self.encoders],
            reader_model=self.words.reader_model and shareable_name(self.words.reader_model),
            scores=[shareable_path(each.table.path) for each in self._scores] or None,
            subject=self.words.subject,
            labels=[shareable_path(each.table.path) for each in self._labels],
            label_files=[str(each.table.path.resolve()) for each in self._labels],
        )


def shareable_name(model: str) -> str:
    """llama.cpp names a model by the path of its file."""
    return Path(model).name if Path(model).is_absolute() else model
