"""The options with which a run or a reader of words is opened."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from ecdm_jax.config.options import Flag
from ecdm_jax.config.training import Precision
from ecdm_jax.errors import InputError, check_precision, unknown_name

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
    """Concepts in words, which need no run."""

    concepts: Annotated[str | Iterable[str], Flag("TEXT", "--concept")] = ()
    """Phrases such as "a hat" or "no beard". "a woman|a man" is a group, of which at most one holds."""
    concept_file: Annotated[str | Path | None, Flag("FILE")] = None
    """A text file with a concept on each line."""
    labels: Annotated[Paths | None, Flag("CSV")] = ()
    """Tables with an image column and a column of 1 and 0 for each concept. They improve or replace the words."""
    subject: Annotated[str | None, Flag("NOUN")] = None
    """What the images are of, such as "face". Images of anything else are skipped."""

    def __post_init__(self) -> None:
        if self.subject is not None and not self.subject.strip():
            raise InputError('The subject is empty. Name what the images are of, such as "face", or leave it out.')
