"""`Repair`: a LoRA, with the audit that shows what it does."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.results import Discovery, Rate
from ecdm_jax.runtime.presentable import Presentable

HARMFUL = 0.65  # the AUROC of a side effect on a prompt that should not change
CHANGED_BELOW = 30.0  # dB of PSNR: a difference of 3% of the range of a pixel, on average


class Changed(NamedTuple):
    """So many `images` `of` all have visibly changed."""

    images: int
    of: int

    @classmethod
    def among(cls, psnrs: Sequence[float]) -> "Changed":
        return cls(sum(each < CHANGED_BELOW for each in psnrs), len(psnrs))


@dataclasses.dataclass(frozen=True)
class BeforeAndAfter:
    """One seed of a prompt, without the LoRA and with it. `psnr` is in dB."""

    prompt: str
    before: Path
    after: Path
    psnr: float


@dataclasses.dataclass(frozen=True)
class OtherImages:
    """Images of built-in prompts, with the median of their `psnr`."""

    psnr: float
    pairs: list[BeforeAndAfter]

    @property
    def changed(self) -> Changed:
        return Changed.among([pair.psnr for pair in self.pairs])


@dataclasses.dataclass(frozen=True)
class HalfDrawn:
    """In this `share` of `count` images, a second encoder sees part of a change that the reader does not."""

    class_name: str
    concept: str
    share: float
    count: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Repair(Presentable):
    """The result of a repair. In each rate, `before` is the original model's, and `estimate` the repaired one's.

    Attributes:
        lora: The LoRA's file, in kohya's naming. None if there was nothing to repair.
        audit: The proof: the repaired model against the original, on new seeds. None if there was nothing to repair.
        psnr: For each preserved prompt: how alike its images are with and without the LoRA, as the median PSNR in dB.
        changed: For each preserved prompt: how many of its images fall below 30 dB.
        others: For built-in prompts that were "held" in training, and for "unseen" ones: their images on both sides.
        side_effects: Phrases that tell the two sides apart, but for the mended concepts. With no `class_name`, on the
            unseen prompts. None if the reader has no SigLIP to search with.
        half_drawn: For each concept that only some images are to show, if there is a DINOv2 to look with.
    """

    lora: Path | None = None
    audit: Audit | None = None
    psnr: dict[str, float] = dataclasses.field(default_factory=dict)
    changed: dict[str, Changed] = dataclasses.field(default_factory=dict)
    others: dict[str, OtherImages] = dataclasses.field(default_factory=dict)
    side_effects: list[Discovery] | None = None
    half_drawn: list[HalfDrawn] = dataclasses.field(default_factory=list)

    @property
    def status(self) -> str | None:
        """The proof's: "passed", "failed" or "undecided". None if there was nothing to repair."""
        if self.harmful:
            return "failed"
        return self.audit.status if self.audit else None

    @property
    def harmful(self) -> list[Discovery]:
        """The side effects that fail the proof: large ones, on prompts that were not to be mended."""
        unmended = {None, *self.psnr}
        return [each for each in self.side_effects or () if each.class_name in unmended and each.auroc >= HARMFUL]

    @property
    def succeeded(self) -> bool:
        """Whether the proof has passed, or there was nothing to repair."""
        return self.status in ("passed", None)

    @property
    def mended(self) -> list[Rate]:
        """The rates that were to be mended, and have passed."""
        return [rate for rate in self._rates(required=True) if rate not in self.remaining]

    @property
    def remaining(self) -> list[Rate]:
        """Those that have failed, or on which the audit cannot tell."""
        return [rate for rate in self._rates(required=True) if rate.verdict == "cannot tell" or self._fails(rate)]

    @property
    def improved(self) -> list[Rate]:
        """Those of `remaining` that are shown to be nearer to their goal than before."""
        return [rate for rate in self.remaining if rate.nearer]

    @property
    def regressed(self) -> list[Rate]:
        """The other rates that have failed: they have changed, and no expectation says that this is good."""
        return [rate for rate in self._rates(required=False) if self._fails(rate)]

    @property
    def undecided(self) -> list[Rate]:
        """The other rates that are shown neither to be unharmed nor to be harmed."""
        return [rate for rate in self._rates(required=False) if rate.verdict == "cannot tell"]

    def _rates(self, required: bool) -> list[Rate]:
        """A required rate has to be as expected. Every other only must not change for the worse."""
        if not self.audit:
            return []
        statements = self.audit.criteria.expected.statements
        goals = {(each.class_name, each.concept) for each in statements if each.expectation.required}
        return [rate for rate in self.audit.rates if ((rate.class_name, rate.concept) in goals) == required]

    def _fails(self, rate: Rate) -> bool:
        return bool(self.audit and self.audit.fails(rate))
