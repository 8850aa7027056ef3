"""What must hold before a repair trains: the run's concepts mean something to the model."""

import numpy as np

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.data.pictures.images import resample
from ecdm_jax.errors import InputError
from ecdm_jax.tasks.concept_generator import ConceptGenerator

RELATED = 0.6  # the correlation of two networks' outputs. A fine-tune's is near 1, and a stranger's near 0


def require_same_spaces(generator: ConceptGenerator, subject: str, model: Backbone) -> None:
    """D_c(c) lies in the space of the run's text encoder, and was learned on the run's latents.

    `subject` is the run's prompt with no class.
    """
    backbone = generator.backbone
    if model is backbone:
        return
    advice = f"Train a run on that model, with {model.id} as its `backbone`."
    if not _related(model.embed([subject])[0], np.asarray(generator.model.constants.subject)):
        raise InputError(f"{model.id} has another text encoder than the run's backbone, {backbone.id}. {advice}")
    side = 8 * backbone.stride * model.stride
    picture = resample(np.random.default_rng(0).uniform(-0.8, 0.8, (8, 8, 3)), (side, side))[None]
    if not _related(*(each.encode(picture).reshape(-1, each.latent_shape((0, 0))[2]) for each in (model, backbone))):
        raise InputError(f"{model.id} has another latent space than the run's backbone, {backbone.id}. {advice}")


def _related(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape != theirs.shape:
        return False
    return bool(np.corrcoef(*((each - each.mean(0)).ravel() for each in (ours, theirs)))[0, 1] > RELATED)
