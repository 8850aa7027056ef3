"""`generate`: images from a model and a prompt, with no run."""

from typing import Any

import ecdm_jax.report.presenters  # noqa: F401 - registers how results are shown and saved
from ecdm_jax.config import Model
from ecdm_jax.config.jobs import GenerateOptions
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.presentable import Results
from ecdm_jax.tasks.generate import generate_from_prompt
from ecdm_jax.tasks.inspected import InspectedModel
from ecdm_jax.tasks.prior import Instruction
from ecdm_jax.tasks.results import Generated


def generate(
    model: str | Model, prompt: str, *, precision: str | None = None, batch_size: int | None = None, **options: Any
) -> Results[Generated]:
    """Draw a prompt with a Stable Diffusion model. It takes `GenerateOptions`. The results have no `concepts`.

    Example:
        ```python
        generate("my.safetensors", "a photo of a nurse", count=4).save("nurses")
        ```
    """
    given = GenerateOptions(prompt=prompt, **options)
    if given.class_name is not None:
        raise InputError("Give a class or a prompt, not both.")
    inspected = InspectedModel.open(Model.of(model), precision, batch_size)
    inspected = inspected.sampled_with(given, given.eta, given.sampler)
    return Results(generate_from_prompt(inspected, None, Instruction(prompt=prompt), given))
