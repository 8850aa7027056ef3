"""`ECDM`: a trained run, with a method for each job."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import ecdm_jax.report.presenters  # noqa: F401 - registers how results are shown and saved
from ecdm_jax.api.compare import Candidates, named_candidates, run_comparison
from ecdm_jax.api.repair import run_repair
from ecdm_jax.api.sides import sides_of
from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.comparison import Comparison
from ecdm_jax.audit.functions import Draw
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.config.auditing import CompareOptions, ModelAuditOptions, RepairOptions
from ecdm_jax.config.jobs import (
    ConceptsOptions,
    DebugOptions,
    EvaluateOptions,
    GenerateOptions,
    ImputeOptions,
    InterpretOptions,
    InterveneOptions,
    MethodOptions,
    PromptOptions,
)
from ecdm_jax.config.loading import LoadOptions
from ecdm_jax.config.options import changed
from ecdm_jax.data.pictures.arrays import ArrayLike
from ecdm_jax.data.pictures.images import Images, ImageSource, fit, read_image, read_mask, to_image, to_values
from ecdm_jax.data.pictures.listing import list_images
from ecdm_jax.energy.energies import Energies
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Diagnosis, Interpretation, Result
from ecdm_jax.repair.checks import require_same_spaces
from ecdm_jax.repair.job import Job, as_audited
from ecdm_jax.repair.results import Repair
from ecdm_jax.report import audits, corrections
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.presentable import Results
from ecdm_jax.tasks.debug import debug
from ecdm_jax.tasks.export import export
from ecdm_jax.tasks.generate import generate, generate_from_prompt
from ecdm_jax.tasks.interpret import draw_and_interpret, with_heat_maps
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.tasks.prior import Instruction
from ecdm_jax.tasks.results import Generated, Imputation, Intervention

CALIBRATED = MethodOptions(method="calibrated")


class ECDM:
    """Named concepts on a frozen Stable Diffusion. Open one with `ECDM.load`.

    Each method takes the fields of its job's options as keywords, such as `seed=1` of `GenerateOptions`. They share:

    - `images`: a path, a folder, a PIL image, an array, a tensor, or a list of those.
    - `class_name`: a class of the run. With neither it nor a `prompt`, all classes are mixed as they were in training.
    - `model`: the Stable Diffusion model to inspect, as a hub id, a path or a `config.Model`. By default, the backbone.

    A mistake in the input raises `InputError`. Results are returned, and written only by their `save`, or into `out`.

    Example:
        ```python
        model = ECDM.load("runs/demo")
        (bird,) = model.generate("Royal Jay", settings={"red belly": 1})
        print(model.debug(bird.image, "Royal Jay")[0].wrong)  # ["red belly", "white belly"]
        ```
    """

    def __init__(self, trained: LoadedRun) -> None:
        self._trained = trained

    @classmethod
    def load(cls, run: str | Path, **options: Any) -> "ECDM":
        """Open "builtin:demo" or the folder that `train` wrote, with `LoadOptions`. The backbone loads when needed."""
        return cls(LoadedRun(run, LoadOptions(**options)))

    @property
    def concept_names(self) -> tuple[str, ...]:
        """The run's concepts, in the order in which results list them."""
        return self._trained.vocabulary.concepts

    @property
    def class_names(self) -> tuple[str, ...]:
        """The run's classes. Empty if its data had none."""
        return self._trained.vocabulary.classes

    @property
    def backbone_name(self) -> str:
        """The hub id or the path of the Stable Diffusion model that it runs on."""
        return self._trained.backbone_id

    def prompt_of(self, class_name: str) -> str:
        """The prompt that asks the backbone for a class."""
        return self._trained.prior.instruction(class_name).text(self._trained.config.data.prompt_template)

    def energies(self) -> Energies:
        """The concept energy and the mapping energy, as a pytree that works under `jit`, `grad` and `vmap`."""
        trained = self._trained
        return Energies.of(trained.model, trained.generator.diffusion, trained.vocabulary)

    def encode(self, images: Images) -> np.ndarray:
        """The latents of the images' centres, at the training size: [batch, height, width, channels]."""
        if not (listed := list_images(images)):
            raise InputError("There are no images to encode.")
        generator = self._trained.generator
        return generator.backbone.encode(to_values(np.stack([fit(read_image(x), generator.size) for x in listed])))

    def decode(self, latents: ArrayLike) -> list[Image.Image]:
        """The image of each of a batch of latents."""
        backbone, values = self._trained.backbone, np.asarray(latents, np.float32)
        if values.ndim != 4 or not len(values) or values.shape[-1] != backbone.latent_shape((0, 0))[-1]:
            raise InputError(f"The latents have the shape {values.shape}. Give a batch of them, as `encode` returns.")
        return list(map(to_image, backbone.decode(values)))

    def concepts(self, class_name: str | None = None, **options: Any) -> Result:
        """How likely each concept is in a class, given any that are set: p(c | y). It takes `ConceptsOptions`."""
        given, prior = ConceptsOptions(class_name=class_name, **options), self._trained.prior
        instruction = prior.instruction(given.class_name, given.prompt)
        rates = prior.rates(instruction, given.settings)
        return Result(class_name=instruction.class_name, concepts=rates, variant=self._trained.config.variant)

    def generate(
        self, class_name: str | None = None, *, model: str | Model | None = None, **options: Any
    ) -> Results[Generated]:
        """Draw images, with `GenerateOptions`. Each has its own concepts from p(c | y), so they vary as the class does.

        With a `model`, that one draws from the plain prompt and not from concepts, as to look at a repair.
        """
        given, trained = GenerateOptions(class_name=class_name, **options), self._trained
        sampling = trained.sampling(given, given.eta, given.sampler)
        if model is None:
            return Results(generate(trained.prior, trained.generator, sampling, given, trained.config.variant))
        instruction, inspected = trained.prior.instruction(class_name, given.prompt), trained.inspected(model, sampling)
        return Results(generate_from_prompt(inspected, trained.interpreter(inspected, CALIBRATED), instruction, given))

    def interpret(
        self,
        images: Images | None = None,
        class_name: str | None = None,
        *,
        model: str | Model | None = None,
        **options: Any,
    ) -> Results[Interpretation]:
        """Read which concepts each image shows: p(c | x). It takes `InterpretOptions`."""
        return Results(self._read(images, model, InterpretOptions(class_name=class_name, **options), None))

    def debug(
        self,
        images: Images | None = None,
        class_name: str | None = None,
        *,
        model: str | Model | None = None,
        **options: Any,
    ) -> Results[Diagnosis]:
        """Flag the concepts in each image that are unlikely for its class. It takes `DebugOptions`."""
        given, trained = DebugOptions(class_name=class_name, **options), self._trained
        instruction, readings = (
            trained.prior.instruction(class_name, given.prompt),
            self._read(images, model, given, given),
        )
        return Results(debug(trained.prior, readings, instruction, given.unlikely, trained.generator.size))

    def intervene(
        self, images: Images, class_name: str | Sequence[str | None] | None = None, **options: Any
    ) -> Results[Intervention]:
        """Change some concepts of images, and keep the rest. With no `settings`, correct what `debug` flags.

        It takes `InterveneOptions`. `class_name` may be a list with a class for each image, and `settings` a list with
        a dict for each.
        """
        given, trained, listed = InterveneOptions(**options), self._trained, list_images(images)
        names = [class_name] * len(listed) if class_name is None or isinstance(class_name, str) else list(class_name)
        each: Any = given.settings if isinstance(given.settings, Mapping | str) else list(given.settings)
        if not (each and isinstance(each, list) and isinstance(each[0], Mapping)):
            each = [each] * len(listed)
        for kind, values in (("classes", names), ("dicts of settings", each)):
            if len(values) != len(listed):
                raise InputError(f"There are {len(listed)} images, but {len(values)} {kind}.")
        if given.regenerate is None:
            given = dataclasses.replace(given, regenerate=trained.config.inference.regenerate)
        instructions = [trained.prior.instruction(name, given.prompt) for name in names]
        return Results(trained.intervener(trained.sampling(given)).intervene(listed, instructions, each, given))

    def correct_worst(self, audit: Audit | str | Path, worst: int = 4, **options: Any) -> Results[Intervention]:
        """Edit the worst images of an audit, each for its own faults. It takes the other `InterveneOptions`."""
        if changed(InterveneOptions(**options)).keys() & {"class_name", "prompt", "settings", "sweep"}:
            raise InputError(
                "Each image is corrected for its own faults: leave out `class_name`, `prompt`, `settings` and `sweep`."
            )
        faulty = corrections.worst_images(audit if isinstance(audit, Audit) else Audit.load(audit), worst)
        return Results(self.intervene(**options | faults)[0] for faults in faulty)

    def impute(
        self, images: Images, mask: ImageSource | ArrayLike, class_name: str | None = None, **options: Any
    ) -> Results[Imputation]:
        """Fill in the masked part of each image, with concepts that fit the class and the visible part.

        It takes `ImputeOptions`. `mask` is an image of the same size, white where they are to be filled. Or it is the
        image itself, transparent there.
        """
        given, trained, listed = ImputeOptions(class_name=class_name, **options), self._trained, list_images(images)
        instructions, region = (
            [trained.prior.instruction(class_name, given.prompt)] * len(listed),
            read_mask(mask, listed),
        )
        imputer = trained.imputer(trained.sampling(given))
        return Results(imputer.impute(listed, region, instructions, given.settings, given.seed))

    def audit(self, model: str | Model | Draw | None = None, *, out: str | Path | None = None, **options: Any) -> Audit:
        """Draw images of each class, read them, and test each concept's rate against the training data's.

        It takes `ModelAuditOptions`.

        Args:
            model: A Stable Diffusion model, or any function from a list of prompts and a list of seeds to images.
            out: As in `Reader.audit`.
        """
        given, trained = ModelAuditOptions(**options), self._trained
        if given.images is not None and (callable(model) or Model.of(model) != Model()):
            raise InputError("`images` audits images that exist: leave out the `model`, its LoRAs and its embeddings.")
        sampling = trained.sampling(given)
        inspected = trained.inspected(None if callable(model) else model, sampling, given)
        audited = model if callable(model) else inspected
        ours, theirs = sides_of(
            audited if given.images is None else Path(given.images),
            given,
            lambda other: trained.inspected(other, sampling, given),
            trained.options.batch_size,
        )
        audit = trained.auditor(inspected, given).audit(ours, theirs, given, None if out is None else Path(out))
        if out is not None:
            hosts.on_first(lambda: audits.write_with_corrections(audit, Path(out), self.intervene))
        return audit

    def compare(self, candidates: Candidates, *, out: str | Path | None = None, **options: Any) -> Comparison:
        """As `Reader.compare`, with the run's reader. By default it draws the run's classes, at their rates."""
        given, trained = CompareOptions(**options), self._trained
        if given.method == "matching":
            raise InputError("Energy matching reads each model with that model itself, so it cannot rank them.")
        sampling = trained.sampling(given)
        named = named_candidates(
            candidates, given, lambda model: trained.inspected(model, sampling, given), trained.options.batch_size
        )
        return run_comparison(trained.auditor(trained.inspected(None, sampling, given), given), named, given, out)

    def repair(
        self,
        audit: Audit | str | Path | None = None,
        *,
        model: str | Model | None = None,
        config: RepairConfig | None = None,
        out: str | Path | None = None,
        **options: Any,
    ) -> Repair:
        """Train a LoRA that mends an audit's findings, and prove it on new seeds. It takes `RepairOptions`.

        Args:
            audit: An audit, or its folder.
            model: The model to repair. By default, the audit's.
            config: How the LoRA is trained.
            out: A folder for all that the command writes. The same call then resumes. By default, a new one
                under outputs/.
        """
        given, trained = RepairOptions(**options), self._trained

        def job_for(repaired: Model, audited: Audit | None) -> Job:
            inspected = as_audited(trained.inspected(repaired, trained.sampling()), audited, given)
            auditor, subject = (
                trained.auditor(inspected, CALIBRATED),
                Instruction().text(trained.config.data.prompt_template),
            )
            job = Job.of(
                inspected, auditor, lambda: trained.encoders, trained.prior, audited, given, config or RepairConfig()
            )
            if job.targets:
                require_same_spaces(trained.generator, subject, inspected.backbone)
            return job

        return run_repair(job_for, audit, model, given, out)

    def evaluate(self, out: str | Path, **options: Any) -> dict[str, Any]:
        """Score the run on its test split, with `EvaluateOptions`. Writes the report, and returns its JSON."""
        from ecdm_jax.evaluation.evaluate import evaluate  # which needs the libraries for training
        from ecdm_jax.report.evaluations import write_evaluation

        document = evaluate(self._trained, Path(out), EvaluateOptions(**options))
        hosts.on_first(lambda: write_evaluation(document, self._trained.run.folder, Path(out)))
        return document

    def export(self, folder: str | Path) -> None:
        """Copy the run to a new folder, without its log and labels, or the images and paths that an older one holds."""
        trained = self._trained
        export(trained.run, trained.fitted, lambda: trained.reader.unet_subspace, Path(folder))

    def _read(
        self, images: Images | None, model: str | Model | None, options: InterpretOptions, prompts: PromptOptions | None
    ) -> list[Interpretation]:
        trained = self._trained
        instruction = trained.prior.instruction(options.class_name, options.prompt)
        inspected = trained.inspected(model, trained.sampling(options), prompts)
        interpreter = trained.interpreter(inspected, options)
        if images is None:
            results = draw_and_interpret(interpreter, inspected, instruction, options.count, options.seed)
        else:
            listed = list_images(images)
            results = interpreter.interpret(listed, [instruction] * len(listed)) if listed else []
        return [with_heat_maps(trained.reader, result) for result in results] if options.heat_maps else results
