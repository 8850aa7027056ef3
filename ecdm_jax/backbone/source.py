"""A model's files: its configs, and each network's tensors, from a folder or from a single file."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ecdm_jax.backbone.families import BY_TEXT_WIDTH, family_of
from ecdm_jax.backbone.unet import unet_network
from ecdm_jax.backbone.vae import vae_network
from ecdm_jax.errors import InputError
from ecdm_jax.weights import files, unsupported
from ecdm_jax.weights.prediction import PredictionType, guessed_prediction, stated_prediction
from ecdm_jax.weights.single_file import SingleFile
from ecdm_jax.weights.tensors import Tensors, flax_name, folder_tensors

log = logging.getLogger(__name__)

SCHEDULER_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "prediction_type": ("epsilon", "v_prediction"),
    "beta_schedule": ("scaled_linear", "linear"),
    "trained_betas": (None,),
    "rescale_betas_zero_snr": (False,),
    "thresholding": (False,),
}
LEFT_FROM_TRAINING = re.compile(r"(loss|model_ema)\.|logvar$|logit_scale$")


class ModelSource:
    """A single file takes its configs and tokenizer from the model `config`; else from `like`, if that fits it; else
    from the published model of its family.
    """

    def __init__(
        self, model: str, dtype: Any, config: str | None, like: "ModelSource | None", prediction_type: str | None
    ) -> None:
        self.folder = path = files.locate(model)
        self.file = SingleFile(path) if path.is_file() else None
        prediction = PredictionType(prediction_type, "the setting") if prediction_type else None
        if self.file:
            prediction = prediction or stated_prediction(self.file)
            self.folder = _configs_for(self.file, config, like, prediction or guessed_prediction(self.file))
        elif config:
            raise InputError(f"{model} has configs of its own. Another model's are only for a single file.")
        index = self.folder / "model_index.json"
        self.index = files.read_config(index) if index.is_file() else {}
        unsupported.check_pipeline(config or model, self.index)
        self.unet, self.vae = unet_network(self.folder, dtype), vae_network(self.folder, dtype)
        self.family = family_of(self.unet)
        self.scheduler = files.read_config(self.folder / "scheduler" / "scheduler_config.json", SCHEDULER_SUPPORTED)
        if not self.file:
            files.locate(model, self.family.parts)  # weights are downloaded only once the configs have passed
        elif not prediction and config and self.prediction_type == "v_prediction":
            prediction = PredictionType("v_prediction", "those configs")
        self._prediction = prediction
        if prediction:
            self.scheduler["prediction_type"] = prediction.kind

    def settle_prediction(self, test: Callable[[], str | None]) -> None:
        """For a single file. `test` runs the UNet, and is called only where nothing says what that predicts."""
        if not self.file:
            return
        prediction = self._prediction
        if not prediction and (kind := test()):
            prediction = PredictionType(kind, "running it once")
        prediction = (
            prediction or guessed_prediction(self.file) or PredictionType(self.prediction_type, "those configs")
        )
        notice = "%s is read with the configs in %s, predicting %s, by %s. `prediction_type` overrides that."
        log.info(notice, self.file.path.name, self.folder, prediction.kind, prediction.source)
        self.scheduler["prediction_type"] = prediction.kind

    @property
    def prediction_type(self) -> str:
        return self.scheduler.get("prediction_type", "epsilon")

    def tensors(self, part: str) -> Tensors:
        """Without what the model's training left behind. Only SDXL's second text encoder uses its projection."""
        stored = self._from_file(self.file, part) if self.file else folder_tensors(self.folder, part)
        if part == "text_encoder":
            stored.pop("text_projection.weight", None)
        return {name: tensor for name, tensor in stored.items() if not LEFT_FROM_TRAINING.match(name)}

    def _from_file(self, file: SingleFile, part: str) -> Tensors:
        if part in self.family.text_encoders:
            layers = files.read_config(self.folder / part / "config.json").get("num_hidden_layers", 12)
            sources = [file.text_encoder(prefix, layers) for prefix in self.family.text_encoders[part]]
        elif part == "unet":
            sources = [file.unet(self.unet["layers_per_block"])]
        else:
            sources = [file.vae(len(self.vae["block_out_channels"]))]
        return {flax_name(name): tensor for source in sources for name, tensor in source}


def _configs_for(
    file: SingleFile, config: str | None, like: ModelSource | None, prediction: PredictionType | None
) -> Path:
    if config:
        return files.locate(config)
    family, kind = BY_TEXT_WIDTH.get(file.context_width), prediction and prediction.kind
    widths = like and (like.unet["block_out_channels"][-1], like.unet["cross_attention_dim"])
    # Stable Diffusion 2's models that predict v have another native size than the others.
    other_size = like and family and len(family.base_models) > 1 and kind not in (None, like.prediction_type)
    if like and widths == (file.unet_width, file.context_width) and not other_size:
        return like.folder
    if not family:
        raise InputError(
            f"{file.path} has a text width of {file.context_width}, unlike Stable Diffusion 1.x, 2.x and XL. "
            "Name a model with its configs: `model_config` or `backbone_config`."
        )
    return files.locate(family.base_models.get(kind or "epsilon", family.base_models["epsilon"]))
