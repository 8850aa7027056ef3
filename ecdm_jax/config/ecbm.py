"""The settings of an ECBM run, and of the baselines that train in its place."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ecdm_jax.config.reading import SIGLIP
from ecdm_jax.config.training import Optimiser, Precision, Training
from ecdm_jax.errors import require_range

SMALL, RESNET, AUTO = "builtin:small", "microsoft/resnet-50", "auto"
OPTIMISER = Optimiser(learning_rate=1e-3, weight_decay=0.1)


@dataclass(frozen=True)
class Bottleneck:
    """What is learned on top of the features. docs/ecbm.md gives the reasons."""

    head: Literal["ecbm", "cem", "cbm", "judge"] = "ecbm"
    """ECBM, or the baseline CEM or CBM. judge is what evaluate trains: a CEM and a separate class classifier."""
    hidden: int = 512
    dropout: float = 0.3
    class_weight: float = 3.0
    concept_weight: float = 1.0
    global_weight: float = 1.0
    """The weights of the three losses in Eq. 4."""
    search: Literal["posterior", "descent"] = "posterior"
    """predict returns exact probabilities, or the minimum of the energy found by gradient descent, as in the paper."""

    def __post_init__(self) -> None:
        require_range(self, 1, 16384, "hidden")
        require_range(self, 0, 0.9, "dropout")
        require_range(self, 0, math.inf, "class_weight", "concept_weight", "global_weight")


@dataclass(frozen=True)
class ECBMConfig(Training):
    """Train a classifier that goes from an image through named concepts to its class."""

    kind = "ecbm"
    steps: int = 600
    batch_size: int = 64
    checkpoint_every: int = 1000
    optimiser: Optimiser = OPTIMISER
    backbone: str = RESNET
    """The image encoder: a ResNet, SigLIP 2 or DINOv2, by hub id or folder; or builtin:small, trained from scratch.
    auto is SigLIP 2, or ResNet-50 with --finetune. A run that has started keeps its own."""
    finetune: bool = False
    """Train the ResNet too. By default it is frozen, and its features are cached."""
    method: Bottleneck = Bottleneck()
    precision: Precision = "auto"
    """The precision of a SigLIP 2 or DINOv2. A ResNet always computes in float32."""

    @property
    def trains_backbone(self) -> bool:
        return self.finetune or self.backbone == SMALL

    @property
    def variant(self) -> str:
        """A baseline's name; or default, or paper for the slides' search."""
        ours = "default" if self.method.search == "posterior" else "paper"
        return ours if self.method.head == "ecbm" else self.method.head

    def with_backbone_chosen(self, earlier: str | None = None) -> "ECBMConfig":
        """Resolve auto. `earlier` is the backbone of the run that is being continued."""
        if self.backbone != AUTO:
            return self
        return replace(self, backbone=earlier or (RESNET if self.finetune else SIGLIP))

    def with_paper_preset(self) -> "ECBMConfig":
        return replace(self, method=replace(self.method, search="descent"))
