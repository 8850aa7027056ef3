"""`Repair`: a LoRA, with the audit that shows what it does."""

import dataclasses
from pathlib import Path

from ecdm_jax.audit.results import Audit, Rate
from ecdm_jax.presentable import Presentable
from ecdm_jax.tasks.repairing.proof import Proof


@dataclasses.dataclass(frozen=True, kw_only=True)
class Repair(Presentable):
    """The result of a repair. In each rate, `before` is the original model's, and `estimate` the repaired one's.

    Attributes:
        lora: The LoRA's file, in kohya's naming. None if there was nothing to repair.
        audit: The repaired model against the original, on new seeds. None if there was nothing to repair.
        mended: The findings and wishes that are now met.
        remaining: Those that are not, or on which the audit cannot tell.
        regressed: The rates that have moved away from what is expected, and any change in a prompt that was held.
        psnr: For each held prompt: how alike its pictures are with and without the LoRA, as the median PSNR in dB.
    """

    lora: Path | None = None
    audit: Audit | None = None
    mended: list[Rate] = dataclasses.field(default_factory=list)
    remaining: list[Rate] = dataclasses.field(default_factory=list)
    regressed: list[Rate] = dataclasses.field(default_factory=list)
    psnr: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def succeeded(self) -> bool:
        """Whether nothing remains, and nothing has regressed."""
        return not (self.remaining or self.regressed)

    def _proof(self) -> Proof:
        assert self.audit, "there was nothing to repair"
        return Proof(self.audit, self.mended, self.remaining, self.regressed, self.psnr)
