"""Where one side of an audit came from."""

import dataclasses
from typing import Any

from ecdm_jax.config import Model, Sampling


@dataclasses.dataclass(frozen=True, kw_only=True)
class Provenance:
    """What read an audit's images, and what drew them. A field that does not apply is None.

    Attributes:
        run: The run whose reader read them, with no absolute path.
        run_folder: Where that run is.
        variant: Its version of the method.
        caveats: The concepts that it cannot tell apart, each with the reason.
        encoders: With no run: the encoders that read them.
        encoder_files: Where those are that the user named.
        reader_model: Or else, the server's model that read them.
        scores: Or the tables that had their scores.
        subject: What they were said to be of.
        labels: The tables that the reader learned from.
        label_files: Where they are.
        thresholds: In a repair's proof, by prompt and concept: the words' probability that was rescaled to 0.5.
        group_by: For a folder: what makes a class.
        model: The Stable Diffusion model that drew them.
        sampling: The sampler's settings.
        seed: The model's seed.
        size: The height and width that it drew at.
        prompt_template: Its prompt, if that is not the run's.
        negative_prompt: Its negative prompt.
    """

    run: str | None = None
    run_folder: str | None = None
    variant: str = "default"
    caveats: dict[str, str] = dataclasses.field(default_factory=dict)
    encoders: list[str] | None = None
    encoder_files: list[str] | None = None
    reader_model: str | None = None
    scores: list[str] | None = None
    subject: str | None = None
    labels: list[str] | None = None
    label_files: list[str] | None = None
    thresholds: dict[str, dict[str, float]] | None = None
    group_by: str | None = None
    model: Model | None = None
    sampling: Sampling | None = None
    seed: int | None = None
    size: tuple[int, int] | None = None
    prompt_template: str | None = None
    negative_prompt: str | None = None

    def shareable(self) -> dict[str, Any]:
        """The fields that apply and hold no absolute path, with the sampler's among them."""
        fields = dataclasses.asdict(self)
        fields |= fields.pop("sampling") or {}
        fields["size"] = self.size and list(self.size)
        private = ("run_folder", "encoder_files", "label_files", "model", "caveats")
        return {name: value for name, value in fields.items() if value is not None and name not in private}
