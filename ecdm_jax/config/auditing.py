"""The options of an audit, and of a repair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ecdm_jax.config.jobs import MethodOptions, PromptOptions, SamplerOptions, SeedOptions
from ecdm_jax.config.options import Flag
from ecdm_jax.errors import InputError


def require_margin(margin: float) -> None:
    if not (math.isfinite(margin) and 0 <= margin < 0.5):
        raise InputError(f"The margin is {margin:g}, but must be at least 0 and below 0.5.")


@dataclass(frozen=True, kw_only=True)
class VerdictOptions:
    """What a pass must show."""

    margin: float | None = None
    """How far a rate may be from a single expected rate, and how closely a pass is shown. By default, 0.1."""
    trust_reader: bool | None = None
    """Give verdicts even if the reader's errors were never measured, as if it made none."""

    def __post_init__(self) -> None:
        if self.margin is not None:
            require_margin(self.margin)


@dataclass(frozen=True, kw_only=True)
class CriteriaOptions(VerdictOptions):
    """What an audit is decided by."""

    expect: Annotated[str | Path | None, Flag("CSV_OR_DIR")] = None
    """A table of class, concept, and rate or low and high. Or reference images, whose rates are expected."""
    verify: Annotated[str | Path | None, Flag("CSV")] = None
    """Your answers in the audit's verify.csv, which correct the rates."""
    strict: bool | None = None
    """Fail on lost variety too."""


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    """What is read."""

    classes: Annotated[str | Sequence[str], Flag("NAME", "--class")] = ()
    """Audit only these classes."""
    prompts: Annotated[str | Sequence[str], Flag("TEXT", "--prompt", several=True)] = ()
    """What the model is to draw. Each prompt is a class."""
    prompt_file: Annotated[str | Path | None, Flag("FILE")] = None
    """More prompts: a text file with one on each line, or a table or JSON Lines with a prompt column."""
    group_by: Annotated[str | None, Flag("KEY")] = None
    """What makes a class in a folder: prompt, folder, none, or a recorded setting such as model. By default, the
    prompt if every image has one, and otherwise the sub-folder."""
    adherence: bool = False
    """Test whether a concept appears when the prompt names it. With no concepts, test each whole prompt."""


@dataclass(frozen=True, kw_only=True)
class SizeOptions:
    """How many images are drawn."""

    count: int | None = None
    """Draw exactly this many images of each class. By default, they are drawn until the class is decided."""
    max_count: int | None = None
    """Stop at this many images of a class that is still undecided. By default, 256."""


@dataclass(frozen=True, kw_only=True)
class AuditOptions(CriteriaOptions, SelectionOptions, SizeOptions, SeedOptions):
    """An audit, with any reader."""

    discover: bool = False
    """Also search for phrases that tell the two sides apart, or each class from the rest."""
    against_images: Annotated[Any, Flag("DIR", parse=Path)] = None
    """Test what has changed from this folder or this earlier audit. Python also takes a function."""


@dataclass(frozen=True, kw_only=True)
class CompareOptions(
    CriteriaOptions, SelectionOptions, SizeOptions, SeedOptions, SamplerOptions, PromptOptions, MethodOptions
):
    """What the candidates draw, and what they are ranked by."""


@dataclass(frozen=True, kw_only=True)
class ModelAuditOptions(AuditOptions, SamplerOptions, PromptOptions, MethodOptions):
    """What to audit."""

    images: Annotated[str | Path | None, Flag("DIR")] = None
    """Audit a folder of images, as any generator's tool left it, in place of a model."""
    against: Annotated[Any, Flag("MODEL", parse=str)] = None
    """Test what has changed from this model, on the same seeds. Python also takes a function."""
    against_seed: int | None = None
    """Give that model another seed."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.against is not None and self.against_images is not None:
            raise InputError("Give `against` or `against_images`, not both.")


@dataclass(frozen=True, kw_only=True)
class RepairOptions(SizeOptions, VerdictOptions, SamplerOptions, PromptOptions):
    """What to mend, and how it is proved. What is not given is as in the audit."""

    classes: Annotated[str | Sequence[str], Flag("NAME", "--class")] = ()
    """Mend only these classes."""
    settings: Annotated[Any, Flag('"NAME=SHARE"', "--set", str)] = ()
    """In place of an audit: the share of the images that should show a concept."""
    prompt: Annotated[str | Sequence[str] | None, Flag("TEXT", several=True)] = ()
    """With those shares: mend these prompts, in place of classes."""
    prompt_file: Annotated[str | Path | None, Flag("FILE")] = None
    """More such prompts, as in an audit."""
    wordings: Annotated[str | Sequence[str], Flag('"NAME=TEXT"', "--wording")] = ()
    """With no run: a prompt that makes the model draw a concept, to try in place of ours. It may hold {prompt}."""
    keep: Annotated[str | Sequence[str], Flag("PROMPT", several=True)] = ()
    """Prompts to preserve, and to test, beside the other classes and a built-in set."""
    seed: int | None = None
    """The proof's seed. By default, the one after the audit's."""
