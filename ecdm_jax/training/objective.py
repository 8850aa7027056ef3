"""ECDM's starting point, its batches and its total loss (Eq. 4)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.concepts import Labels
from ecdm_jax.config import Config, concept_prompt, fill_template
from ecdm_jax.data.batches import row_batches
from ecdm_jax.data.catalogue import Catalogue
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.energy.concept import concept_loss
from ecdm_jax.energy.mapping import mapping_loss
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.errors import InputError

PROTOTYPES = 32  # for each class


class Rows(NamedTuple):
    """Examples, with their places in the whole batch: randomness follows the place, not the device."""

    inputs: Any
    labels: Labels
    places: Any


class Batch(NamedTuple):
    latents: Rows
    classes: Rows


def initial_model(config: Config, backbone: Backbone, catalogue: Catalogue) -> ConceptModel:
    vocabulary, template = catalogue.vocabulary, config.data.prompt_template
    subject = fill_template(template, "")
    prompts = [fill_template(template, name) for name in vocabulary.classes] or [subject]
    instructions = backbone.pool(prompts)
    first: dict[bytes, str] = {}
    for prompt, instruction in zip(prompts, instructions, strict=True):
        if (other := first.setdefault(instruction.tobytes(), prompt)) != prompt:
            raise InputError(f"The text encoder cannot tell {other!r} from {prompt!r}. Shorten the class names.")
    texts = backbone.pool(
        [concept_prompt(subject, name, shown) for shown in (True, False) for name in vocabulary.concepts]
    )
    subject_context, empty_context = backbone.embed([subject, ""])
    space = ConceptSpace.of(vocabulary, config.method.use_groups)
    statistics = _label_statistics(space, catalogue, len(prompts))
    constants = Constants(*jax.device_put((subject_context, empty_context, instructions, *statistics)))
    named = (config.method.concept_network, config.method.mapping_network)  # a config file is code already
    model = ConceptModel.assemble(None, constants, vocabulary, config.method, trusted=named)
    return model.initialised(jax.random.key(config.seed), jax.numpy.asarray(texts).reshape(2, -1, texts.shape[-1]))


def _label_statistics(space: ConceptSpace, catalogue: Catalogue, class_count: int) -> tuple[np.ndarray, ...]:
    """Each class's share, each concept's mean, and each class's prototypes, with unknown cells at the class's rate."""
    training = catalogue.rows("train")

    def rates(rows: np.ndarray, prior: np.ndarray) -> np.ndarray:
        values, known = catalogue.labels_of(rows)
        return ((values.sum(0) + prior) / (known.sum(0) + 1)).astype(np.float32)

    def valid(rates: np.ndarray) -> Array:
        return space.fix(jax.numpy.asarray(rates), catalogue.vocabulary.settings())

    means = np.asarray(valid(rates(training, np.asarray(space.uniform()))))
    members = [training[catalogue.classes[training] == label] for label in range(class_count)]
    prototypes = [space.fix(valid(rates(r, means)), catalogue.labels_of(np.resize(r, PROTOTYPES))) for r in members]
    counts = np.array([len(rows) for rows in members], np.float32)
    return counts / counts.sum(), means, np.stack(prototypes)


def batches(config: Config, catalogue: Catalogue, latents: np.ndarray) -> Callable[[int], Batch]:
    training = catalogue.rows("train")
    image_rows = row_batches(training, config.batch_size, config.seed)
    label_rows = row_batches(training, config.mapping_batch_size, config.seed)

    def take(inputs: np.ndarray, rows: np.ndarray) -> Rows:
        return Rows(inputs[rows], catalogue.labels_of(rows), np.arange(len(rows)))

    return lambda step: Batch(take(latents, image_rows[step]), take(catalogue.classes, label_rows[step]))


def total_loss(
    params: Any, frozen: tuple[ConceptModel, Diffusion], batch: Batch, key: Array
) -> tuple[Array, dict[str, Array]]:
    """L_total = L_concept + lambda_m L_map (Eq. 4)."""
    model, diffusion = frozen[0].replace(params=params), frozen[1]
    concept_keys, mapping_keys = (
        jax.vmap(jax.random.fold_in, (None, 0))(part, rows.places)
        for part, rows in zip(jax.random.split(key), batch, strict=True)
    )
    concept = concept_loss(model, diffusion, batch.latents.inputs, batch.latents.labels, concept_keys)
    mapping = mapping_loss(model, batch.classes.inputs, batch.classes.labels, mapping_keys)
    return concept + model.method.mapping_weight * mapping, {"concept_loss": concept, "mapping_loss": mapping}
