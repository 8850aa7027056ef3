"""The options with which a run or a reader of words is opened."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from ecdm_jax.config.options import NO_FLAG, Flag
from ecdm_jax.config.training import Precision
from ecdm_jax.errors import InputError, check_precision, require_range, unknown_name

Paths = str | Path | Iterable[str | Path]
ECDM_ONLY = ("backbone_loras", "networks", "encoders")  # of the `LoadOptions`


def require_batch_size(batch_size: int | None) -> None:
    if batch_size is not None and batch_size < 1:
        raise InputError(f"The batch size is {batch_size}, but must be at least 1.")


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """How the frozen networks are opened."""

    encoders: Annotated[Paths, Flag("ID_OR_DIR", "--encoder", str)] = ()
    """SigLIP 2 or DINOv2 models, in place of the default of their family. With a run: where its own are now."""
    precision: Precision | None = None
    """Of the frozen networks. By default, the run's, or what suits the device."""

    def __post_init__(self) -> None:
        check_precision(self.precision or "auto")


@dataclass(frozen=True, kw_only=True)
class LoadOptions(EncoderOptions):
    """How a run is opened."""

    preset: Literal["paper"] | None = None
    """Use the paper's inference in place of ours."""
    batch_size: int | None = None
    """Images to process at once. Lower it if memory runs out."""
    backbone: Annotated[str | None, Flag("ID_OR_DIR")] = None
    """Where the run's backbone is now, if it has moved. Other weights are refused."""
    backbone_loras: Annotated[str | Sequence[str], Flag("FILE[:SCALE]", "--backbone-lora")] = ()
    """LoRAs to merge into the backbone, in place of those that the run was trained with."""
    networks: Annotated[str | Iterable[str], Flag("MODULE:CLASS", "--network")] = ()
    """The custom networks that may be imported. This keeps a downloaded run from running code."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preset not in (None, "paper"):
            raise unknown_name("preset", str(self.preset), ["paper"])
        require_batch_size(self.batch_size)


@dataclass(frozen=True, kw_only=True)
class WordOptions:
    """Concepts in words, and what reads them. They need no run."""

    concepts: Annotated[str | Iterable[str], Flag("TEXT", "--concept")] = ()
    """Phrases such as "a hat" or "no beard". "a woman|a man" is a group, of which at most one holds."""
    concept_file: Annotated[str | Path | None, Flag("FILE")] = None
    """A text file with a concept on each line."""
    labels: Annotated[Paths | None, Flag("CSV")] = ()
    """Tables with an image column and a column of 1 and 0 for each concept. They improve or replace the words."""
    subject: Annotated[str | None, Flag("NOUN")] = None
    """What the images are of, such as "face". Images of anything else are skipped."""
    scores: Annotated[Paths | None, Flag("CSV")] = ()
    """Another tool's readings: an image column, and a column from 0 to 1 for each concept. No model is loaded."""
    function: Annotated[Callable[..., Any] | None, NO_FLAG] = None
    """Your own reader: from a list of PIL images to a row of probabilities for each, or a dict by concept."""
    reader_url: Annotated[str | None, Flag("URL")] = None
    """Send the images to this server, which speaks OpenAI's chat protocol. Its key is read from OPENAI_API_KEY."""
    reader_model: Annotated[str | None, Flag("NAME")] = None
    """The server's vision-language model."""
    reader_requests: int = 4
    """How many questions the server is asked at a time."""
    reader_timeout: Annotated[float, Flag("SECONDS")] = 120
    """How long to wait for one answer."""

    @property
    def is_external(self) -> bool:
        """Whether the reader is not one of ours."""
        return bool(self.scores or self.function or self.reader_url)

    def __post_init__(self) -> None:
        if len(given := [name for name in ("scores", "function", "reader_url") if getattr(self, name)]) > 1:
            raise InputError(f"`{given[0]}` and `{given[1]}` are two readers. Give only one of them.")
        if bool(self.reader_url) != bool(self.reader_model):
            raise InputError("A server needs both its address, as `reader_url`, and its model, as `reader_model`.")
        if self.subject and (self.scores or self.function):
            raise InputError(f"`{given[0]}` decides by itself which images it reads: leave out `subject`.")
        require_range(self, 1, 256, "reader_requests")
        require_range(self, 0.1, 86_400, "reader_timeout")
        if self.subject is not None and not self.subject.strip():
            raise InputError('The subject is empty. Name what the images are of, such as "face", or leave it out.')
