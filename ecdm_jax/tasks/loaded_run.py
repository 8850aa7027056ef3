"""A run, opened for inference. Each part loads when a job first needs it."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import jax

from ecdm_jax.audit.auditor import Auditor
from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Model, Sampling
from ecdm_jax.config.jobs import MethodOptions, PromptOptions, SamplerOptions
from ecdm_jax.config.loading import LoadOptions
from ecdm_jax.config.options import listed
from ecdm_jax.config.reading import SIGLIP
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.encoders.opening import open_encoder, reopen_encoders
from ecdm_jax.encoders.siglip import SiglipImages
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.energy.features import GRADIENTS, EnergyFeatures
from ecdm_jax.energy.matching import TIMESTEPS_AT_ONCE
from ecdm_jax.energy.model import ConceptModel, Constants
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.calibration import FittedReader
from ecdm_jax.readers.energy import EnergyReader
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.readers.matching import MatchingReader
from ecdm_jax.runtime.outputs import shareable_path
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.audit import LearnedClasses
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.examples import drawn_examples
from ecdm_jax.tasks.impute import Imputer
from ecdm_jax.tasks.inspected import InspectedModel, open_backbone
from ecdm_jax.tasks.interpret import Interpreter
from ecdm_jax.tasks.intervene import Intervener
from ecdm_jax.tasks.prior import ConceptPrior, Instruction
from ecdm_jax.weights.files import ModelNotFound
from ecdm_jax.weights.loading import Fingerprint
from ecdm_jax.weights.lora_files import has_same_loras

log = logging.getLogger(__name__)

METHODS = ("calibrated", "matching")


class LoadedRun:
    """The jobs do not take it. They take its `prior`, its `generator` or its `interpreter`."""

    def __init__(self, run: str | Path, options: LoadOptions | None = None) -> None:
        self.run, self.options = Run.open(run), options or LoadOptions()
        self.run.require_kind("ecdm")
        self.config = self.run.config.with_paper_inference() if self.options.preset else self.run.config
        self.vocabulary = self.run.vocabulary
        self.backbone_id = self.options.backbone or self.run.backbone["id"]
        self._loras = listed(self.options.backbone_loras)
        stored = self.run.load_step()
        if stored["step"] < self.config.steps:
            log.warning("%s has trained for only %d of its %d steps.", run, stored["step"], self.config.steps)
        params, constants = jax.device_put((stored["params"], stored["constants"]))
        self.model = ConceptModel.assemble(
            params, Constants(**constants), self.vocabulary, self.config.method, listed(self.options.networks)
        )
        if self.options.backbone or self._loras:
            _ = self.backbone  # a wrong one is refused at once, even by a job that does not use it
        if self.options.encoders:
            _ = self.encoders

    @functools.cached_property
    def backbone(self) -> Backbone:
        try:
            backbone = self._open(Model())
        except ModelNotFound as error:
            if self.backbone_id == self.run.backbone["id"]:
                raise InputError(f"{error}\nIf the run's backbone has moved, name it with `backbone`.") from error
            raise
        if not backbone.fingerprint.matches(Fingerprint(**self.run.backbone["fingerprint"])):
            raise InputError(
                f"This run was trained on another backbone, {self.run.backbone['id']}: the weights now at "
                f"{backbone.id} differ.\nTo inspect another model, use `model`."
            )
        if not has_same_loras(self.run.backbone, backbone.record):
            if not self._loras:
                raise InputError("The LoRA files that this run was trained on have changed. Pass `backbone_loras`.")
            log.warning("The run was trained without these very LoRAs, so its stored accuracies may not hold.")
        return backbone

    def _open(self, model: Model) -> Backbone:
        """With no name, the model starts from the run's backbone, LoRAs included."""
        config, record, like = self.config, self.run.backbone, self.backbone if model.name else None
        if not model.name:
            keeps_clip_skip = not model.loras or config.clip_skip  # otherwise, the headers of all the LoRAs decide
            model = dataclasses.replace(
                model,
                name=self.backbone_id,
                config=config.backbone_config if Path(self.backbone_id).is_file() else None,
                loras=(*(self._loras or config.backbone_lora), *model.loras),
                prediction_type=model.prediction_type or record.get("prediction_type"),
                clip_skip=model.clip_skip or (record.get("clip_skip") if keeps_clip_skip else None),
            )
        return open_backbone(model, self.options.precision or config.precision, like, config.gradient_checkpointing)

    @functools.cached_property
    def prior(self) -> ConceptPrior:
        by_descent = self.config.inference.concepts == "descent"
        return ConceptPrior(self.model, self.vocabulary, lambda prompts: self.backbone.pool(prompts), by_descent)

    @functools.cached_property
    def generator(self) -> ConceptGenerator:
        size = self.backbone.image_size(self.config.data.image_size)
        return ConceptGenerator(self.model, self.backbone, size, self.options.batch_size)

    @functools.cached_property
    def fitted(self) -> FittedReader:
        return FittedReader.from_arrays(self.run.load_calibration())

    @functools.cached_property
    def reader(self) -> EnergyReader:
        batch_size, checkpointing = self.generator.plan(GRADIENTS)
        features = EnergyFeatures(self.model, Diffusion.of(self.backbone, checkpointing), self.fitted.grid, batch_size)
        return EnergyReader(
            vocabulary=self.vocabulary,
            fitted=self.fitted,
            energy_features=features,
            backbone=self.backbone,
            size=self.generator.size,
            open_encoders=lambda: self.encoders,
            draw_examples=lambda key, count: drawn_examples(self.prior, self.generator, key, count),
            model_labelled=self.run.model_labelled,
        )

    @property
    def reader_if_fitted(self) -> EnergyReader | None:
        """A run that has not finished training has none, and can still draw."""
        return self.reader if self.run.finished else None

    def sampling(
        self, options: SamplerOptions | None = None, eta: float | None = None, sampler: str | None = None
    ) -> Sampling:
        """The run's sampler settings, with those that are given in their place."""
        options = options or SamplerOptions()
        return self.config.sampling.overridden(options.steps, options.guidance, eta, sampler)

    def inspected(
        self, model: str | Model | None, sampling: Sampling, prompts: PromptOptions | None = None
    ) -> InspectedModel:
        """By default, the run's own backbone."""
        given, prompts = Model.of(model), prompts or PromptOptions()
        return InspectedModel(
            backbone=self.backbone if given == Model() else self._open(given),
            sampling=sampling,
            prompt_template=prompts.prompt_template or self.config.data.prompt_template,
            negative_prompt=prompts.negative_prompt or "",
            given=given,
            given_batch_size=self.options.batch_size,
        )

    def interpreter(self, model: InspectedModel, options: MethodOptions | None = None) -> Interpreter:
        """Energy matching explains images by `model`. The calibrated reader takes only its prompts."""
        options, defaults = options or MethodOptions(), self.config.inference
        if options.null_text_steps is not None:
            defaults = dataclasses.replace(defaults, null_text_steps=options.null_text_steps)
        if (method := options.method or defaults.reader) not in METHODS:
            raise unknown_name("method", method, METHODS)
        if options.null_text_steps and method != "matching":
            raise InputError("Null-text optimisation is a part of energy matching: set `method` to matching.")
        reader = self._matching(model, defaults.null_text_steps) if method == "matching" else self.reader
        return Interpreter(reader, model.prompt_template, self.config.variant, self.run.data["caveats"])

    def imputer(self, sampling: Sampling) -> Imputer:
        reads_visible = self.config.inference.read_visible
        reader = self.reader if reads_visible else self.reader_if_fitted
        return Imputer(self.prior, self.generator, reader, reads_visible, sampling, self.config.variant)

    def intervener(self, sampling: Sampling) -> Intervener:
        interpreter = self.interpreter(self.inspected(None, sampling))
        return Intervener(self.prior, self.generator, interpreter, self.reader_if_fitted, sampling)

    def auditor(self, model: InspectedModel, options: MethodOptions | None = None) -> Auditor:
        own_template = model.prompt_template == self.config.data.prompt_template
        provenance = Provenance(
            run=self.run.builtin or shareable_path(self.run.folder),
            run_folder=self.run.builtin or str(self.run.folder.resolve()),
            variant=self.config.variant,
            caveats=self.run.data["caveats"],
            sampling=model.sampling,
            prompt_template=None if own_template else model.prompt_template,
        )
        classes = LearnedClasses(self.prior, model.prompt_template)
        return Auditor(self.interpreter(model, options).reader, provenance, self._siglip, classes)

    def _matching(self, model: InspectedModel, null_text_steps: int) -> ConceptReader:
        instructions = [*map(self.prior.of_label, range(len(self.vocabulary.classes))), Instruction()]
        return MatchingReader(
            vocabulary=self.vocabulary,
            model=self.model,
            backbone=self.backbone,
            size=self.generator.size,
            plan=self.generator.plan(TIMESTEPS_AT_ONCE),
            inspected=model.backbone,
            class_prompts=[instruction.text(model.prompt_template) for instruction in instructions],
            negative_prompt=model.negative_prompt,
            steps=model.sampling.steps,
            null_text_steps=null_text_steps,
            default=self.reader_if_fitted,
        )

    @functools.cached_property
    def encoders(self) -> Sequence[ImageEncoder]:
        records, precision = self.run.backbone.get("encoders", ()), self.options.precision or "auto"
        return reopen_encoders(records, listed(self.options.encoders), precision)

    def _siglip(self) -> ImageEncoder:
        """The one that the run reads with, or else the default."""
        own = next((each for each in self.encoders if isinstance(each, SiglipImages)), None)
        return own or open_encoder(SIGLIP, precision=self.options.precision or "auto")
