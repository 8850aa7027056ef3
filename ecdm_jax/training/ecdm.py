"""How ECDM trains: its starting point, its total loss (Eq. 4), and the reader that is fitted afterwards."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from jaxtyping import Array

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import ENCODERS, Config
from ecdm_jax.config.data import concept_prompt, fill_template
from ecdm_jax.data.datasets.dataset import Dataset
from ecdm_jax.data.datasets.latents import cached_latents
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.encoders.files import NotDownloaded
from ecdm_jax.encoders.opening import open_encoder
from ecdm_jax.encoders.siglip import SiglipImages
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.energy.concept import concept_loss
from ecdm_jax.energy.energies import Energies
from ecdm_jax.energy.features import GRADIENTS
from ecdm_jax.energy.mapping import mapping_loss
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import hosts
from ecdm_jax.training.batches import Rows, label_statistics, training_rows
from ecdm_jax.training.calibration import fit_reader
from ecdm_jax.training.loss_term import LossTerm, term_loss
from ecdm_jax.training.pieces import fitted_pieces, state_bytes
from ecdm_jax.training.step import Problem
from ecdm_jax.weights.files import canonical_id

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    images: Rows
    labels: Rows  # for the mapping energy, which needs no images


def initial_model(config: Config, backbone: Backbone, dataset: Dataset) -> ConceptModel:
    vocabulary, template = dataset.vocabulary, config.data.prompt_template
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
    embedded = backbone.conditioning([subject, ""])
    space = ConceptSpace.of(vocabulary, config.method.use_groups)
    class_shares, means, prototypes = label_statistics(space, dataset)
    constants = Constants(
        subject=jax.device_put(embedded.context[0]),
        empty=jax.device_put(embedded.context[1]),
        instructions=jax.device_put(instructions),
        class_shares=jax.device_put(class_shares),
        means=jax.device_put(means),
        prototypes=jax.device_put(prototypes),
        pooled=jax.device_put(embedded.pooled),
    )
    named = (config.method.concept_network, config.method.mapping_network)  # a config file is code already
    model = ConceptModel.assemble(None, constants, vocabulary, config.method, trusted=named)
    return model.initialised(jax.random.key(config.seed), jax.numpy.asarray(texts).reshape(2, -1, texts.shape[-1]))


def total_loss(
    params: Any, frozen: Energies, batch: Batch, key: Array, term: LossTerm | None = None
) -> tuple[Array, dict[str, Array]]:
    """L_total = L_concept + lambda_m L_map (Eq. 4), and the caller's own term."""
    model, diffusion, (images, labels) = frozen.model.replace(params=params), frozen.diffusion, batch
    concept_key, mapping_key = jax.random.split(key)
    concept = concept_loss(model, diffusion, images.inputs, images.labels, images.keys(concept_key))
    mapping = mapping_loss(model, labels.classes, labels.labels, labels.keys(mapping_key))
    total, parts = concept + model.method.mapping_weight * mapping, {"concept_loss": concept, "mapping_loss": mapping}
    if term:
        parts["own_loss"] = term_loss(term, frozen.replace(params=params), images, jax.random.fold_in(key, 2))
    return total + parts.get("own_loss", 0), parts


def _reader_encoders(models: Sequence[str]) -> list[ImageEncoder]:
    """SigLIP first. Training can do without the default encoders, so it goes on where they cannot be downloaded."""
    try:
        encoders = [open_encoder(model, "calibration.encoders") for model in models]
        for encoder in encoders:
            encoder.download()
    except NotDownloaded as error:
        if tuple(models) != ENCODERS:
            raise
        log.warning("%s\nThis run's reader will use the energy alone, which is less accurate on photographs.", error)
        return []
    return sorted(encoders, key=lambda encoder: not isinstance(encoder, SiglipImages))


class ECDMRecipe:
    """`config` has the backbone's own id, and the image size and the guidance filled in."""

    def __init__(self, config: Config, dataset: Dataset, term: LossTerm | None = None) -> None:
        self.loss = functools.partial(total_loss, term=term) if term else total_loss
        self.backbone = Backbone(
            config.backbone,
            config.precision,
            config=config.backbone_config,
            loras=config.backbone_lora,
            gradient_checkpointing=config.gradient_checkpointing,
            prediction_type=config.prediction_type,
            clip_skip=config.clip_skip,
        )
        self.encoders = _reader_encoders(config.calibration.encoders)
        side = min(self.backbone.image_size(config.data.image_size))
        self.dataset, self.size = dataset, (side, side)
        self.config = dataclasses.replace(
            config,
            backbone=self.backbone.id,
            backbone_config=config.backbone_config and canonical_id(config.backbone_config),
            backbone_lora=tuple(map(str, self.backbone.loras)),
            data=dataclasses.replace(config.data, image_size=self.size[0]),
            sampling=config.sampling.or_guidance(self.backbone.usual_sampling.guidance),
            calibration=dataclasses.replace(config.calibration, encoders=tuple(each.id for each in self.encoders)),
        )
        self.record = self.backbone.record | {"encoders": [encoder.record for encoder in self.encoders]}

    @functools.cached_property
    def model(self) -> ConceptModel:
        return initial_model(self.config, self.backbone, self.dataset)

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        return self.backbone.encode(pixels)

    def inputs(self, digests: tuple[str, str]) -> np.ndarray:
        _ = self.model  # a fault in the prompts shows before the images are encoded
        backbone, batch = self.backbone, self.backbone.batch_size(self.size)
        return cached_latents(self.dataset, digests, self.size, self.encode, backbone.encoder_key, batch)

    def problem(self, latents: np.ndarray) -> Problem:
        config, model = self.config, self.model
        self.backbone.release("vae", "text_encoder")
        images = training_rows(self.dataset, latents, config.batch_size, config.seed)
        labels = training_rows(self.dataset, None, config.mapping_batch_size, config.seed)
        sizes = config.batch_size, config.mapping_batch_size
        pieces = fitted_pieces(self.backbone, self.size, sizes, config.accumulate, state_bytes(model.params))
        diffusion = Diffusion.of(self.backbone, pieces.gradient_checkpointing)
        frozen = Energies.of(model.replace(params=None), diffusion, self.dataset.vocabulary)
        constants = {name: x for name, x in serialization.to_state_dict(model.constants).items() if x is not None}
        if pieces.per_batch > config.accumulate or pieces.gradient_checkpointing > config.gradient_checkpointing:
            how = f"{pieces.per_batch} piece(s)"
            if pieces.gradient_checkpointing:
                how += ", with gradient checkpointing"
            log.info("To fit the memory, each batch is computed in %s.", how)
        if self.loss is not total_loss and pieces.per_batch * jax.device_count() > 1:
            log.warning("The `loss` sees only a piece of each batch at a time, so it must treat each image on its own.")

        def batch_at(step: int) -> Batch:
            return Batch(images(step), labels(step))

        return Problem(self.loss, model.params, frozen, batch_at, {"constants": constants}, pieces.per_batch)

    def calibrate(self, params: Any, latents: np.ndarray) -> dict[str, Any]:
        batch, checkpointing = self.backbone.plan(self.size, GRADIENTS)
        # A user who has lowered the batch knows better than the plan.
        known_to_fit = self.config.batch_size // (GRADIENTS * self.config.accumulate * jax.process_count())
        batch = max(len(hosts.local_devices()), min(batch, known_to_fit))
        model, diffusion = self.model.replace(params=jax.device_put(params)), Diffusion.of(self.backbone, checkpointing)
        return fit_reader(self.config, model, diffusion, self.dataset, latents, batch, self.encoders).to_arrays()
