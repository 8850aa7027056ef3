"""The options of a run's jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from ecdm_jax.config.options import Flag
from ecdm_jax.errors import InputError, require_range

UNLIKELY = 0.15  # a class that shows something more often than this merely varies


@dataclass(frozen=True, kw_only=True)
class ClassOptions:
    """What the images are of."""

    class_name: Annotated[str | None, Flag("NAME", "--class")] = None
    """A class of the run. By default, all classes, as common as they were in training."""
    prompt: Annotated[str | None, Flag("TEXT")] = None
    """Free text in place of a class."""


@dataclass(frozen=True, kw_only=True)
class SettingOptions:
    """Concepts that are set by hand."""

    settings: Annotated[Any, Flag('"NAME=VALUE"', "--set", str)] = ()
    """Concepts to set, from 0 (absent) to 1 (present), as "red crown=1". Python also takes {"red crown": 1}."""


@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """The sampler."""

    steps: int | None = None
    """Denoising steps. By default, the run's, or else 20."""
    guidance: float | None = None
    """The classifier-free guidance scale. By default, the run's, or else 7.5, and 5 for SDXL."""


@dataclass(frozen=True, kw_only=True)
class SeedOptions:
    """The noise."""

    seed: int = 0
    """The random seed."""


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """How a run reads."""

    method: Annotated[str | None, Flag("NAME")] = None
    """calibrated reads what the image shows. matching, the paper's, reads what the model used to draw it."""
    null_text_steps: int | None = None
    """For matching: steps of null-text optimisation at each timestep."""


@dataclass(frozen=True, kw_only=True)
class PromptOptions:
    """How the inspected model is prompted."""

    prompt_template: Annotated[str | None, Flag("TEXT")] = None
    """The inspected model's prompt, with {} for the class, as in "sks style, {}"."""
    negative_prompt: Annotated[str | None, Flag("TEXT")] = None
    """The inspected model's negative prompt."""


@dataclass(frozen=True, kw_only=True)
class ConceptsOptions(ClassOptions, SettingOptions):
    """Which concepts go with a class."""


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(ClassOptions, SettingOptions, SeedOptions, SamplerOptions):
    """What to draw."""

    count: Annotated[int, Flag(default=4)] = 1
    """Images to draw."""
    height: Annotated[int | None, Flag("PX")] = None
    """By default, the training size."""
    width: Annotated[int | None, Flag("PX")] = None
    """By default, the height."""
    sampler: Literal["dpm++", "ddim"] | None = None
    """DPM-Solver++ or DDIM. By default, the run's."""
    eta: float | None = None
    """Sample with DDIM and this eta, from 0 (deterministic) to 1 (as DDPM)."""
    rounds: int = 1
    """Draw this many times, inferring the concepts again from the last image each time."""

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise InputError(f"The number of rounds is {self.rounds}, but must be at least 1.")


@dataclass(frozen=True, kw_only=True)
class InterpretOptions(ClassOptions, MethodOptions, SeedOptions, SamplerOptions):
    """How to read with a run."""

    heat_maps: bool = False
    """Also show where in the image the evidence for each concept lies."""
    count: int = 4
    """With no images, this many are drawn from the inspected model first."""


@dataclass(frozen=True, kw_only=True)
class DebugOptions(InterpretOptions, PromptOptions):
    """What to flag."""

    unlikely: Annotated[float, Flag("P")] = UNLIKELY
    """Flag what the class shows less often than this."""

    def __post_init__(self) -> None:
        require_range(self, 0, 0.5, "unlikely")


@dataclass(frozen=True, kw_only=True)
class InterveneOptions(ClassOptions, SettingOptions, SeedOptions, SamplerOptions):
    """What to change. With neither a strength nor a guidance, each image gets the gentlest edit that succeeds."""

    sweep: Annotated[str | None, Flag("NAME")] = None
    """Make five images of each, with this concept going from 0 to 1."""
    mask: Annotated[Any, Flag("MASK.png", parse=Path)] = None
    """An image of the same size. Only the part under its white pixels changes."""
    strength: float | None = None
    """How far the image may change, from 0 (not at all) to 1 (redrawn from noise), as in img2img."""
    regenerate: bool | None = None
    """Draw a new image with the changed concepts, as the paper does, in place of editing."""

    def __post_init__(self) -> None:
        if self.strength is not None and not 0 <= self.strength <= 1:
            raise InputError(f"The strength {self.strength:g} is outside [0, 1].")


@dataclass(frozen=True, kw_only=True)
class ImputeOptions(ClassOptions, SettingOptions, SeedOptions, SamplerOptions):
    """What to fill in."""


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(SeedOptions):
    """How any run is scored."""

    against: Annotated[str | Path | None, Flag("RUN")] = None
    """Compare with another run on the same data."""
    data_path: Annotated[str | Path | None, Flag("PATH", "--data.path")] = None
    """Where the run's data is now, if it has moved."""

    def __post_init__(self) -> None:
        require_range(self, 0, 2**31 - 1, "seed")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ScoringOptions, SamplerOptions):
    """How an ECDM run is scored."""

    count: int | None = None
    """Images for each method. By default, 192, or the paper's number with its preset."""
    images: Annotated[str | Sequence[str], Flag("NAME=DIR")] = ()
    """Add a row for images that were made elsewhere."""
    judge: Annotated[str | None, Flag("ID_OR_DIR")] = None
    """The network under the judges. By default, ResNet-101 or, under 128 px, builtin:small."""
    features: Literal["inception", "judge"] | None = None
    """The features for FID and KID. By default, Inception's, once they are fetched."""
    sampler: Literal["dpm++", "ddim"] | None = None
    """DPM-Solver++ or DDIM. By default, the run's."""
