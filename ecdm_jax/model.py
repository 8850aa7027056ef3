"""`ECDM`: a trained run, with a method for each job. It writes no files."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.audit.results import Audit
from ecdm_jax.concepts import Settings
from ecdm_jax.config import Model
from ecdm_jax.data.images import Images, Source, list_images, read_mask
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import UNLIKELY, Diagnosis, Interpretation, Result
from ecdm_jax.tasks.audit import Scope, audit
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction
from ecdm_jax.tasks.common.loaded_run import LoadedRun
from ecdm_jax.tasks.concepts import concepts
from ecdm_jax.tasks.debug import debug
from ecdm_jax.tasks.generate import generate
from ecdm_jax.tasks.impute import impute
from ecdm_jax.tasks.interpret import interpret, with_heat_maps
from ecdm_jax.tasks.intervene import Options, intervene
from ecdm_jax.tasks.results import Generated, Imputation, Intervention


class ECDM:
    """Named concepts on a frozen Stable Diffusion.

    Images are paths, folders or PIL images. `settings` are `{"red crown": 1}` or `["red crown=1"]`. A `prompt` may
    replace `class_name`; with neither, a job averages over the classes. `steps`, `guidance`, `eta` and `sampler`
    default to the run's own. A `model` is a name, or a `config.Model` with LoRAs. A mistake raises `InputError`.
    """

    def __init__(self, trained: LoadedRun) -> None:
        self._trained = trained

    @classmethod
    def load(
        cls,
        run: str | Path,
        *,
        backbone: str | None = None,
        backbone_loras: Sequence[str] = (),
        networks: Collection[str] = (),
        preset: str | None = None,
        batch_size: int | None = None,
        encoders: Sequence[str] = (),
    ) -> "ECDM":
        """Open a run folder.

        `backbone` says where its backbone is now, and `backbone_loras` take the place of its LoRAs. `networks` lists
        the `module:Class` networks that it may import. `preset="paper"` answers by the paper's inference.
        `encoders` say where its reader's SigLIP and DINOv2 are now.
        """
        loading = backbone, _listed(networks), preset, batch_size, _listed(backbone_loras), _listed(encoders)
        return cls(LoadedRun(run, *loading))

    @property
    def concept_names(self) -> tuple[str, ...]:
        return self._trained.vocabulary.concepts

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._trained.vocabulary.classes

    def concepts(self, class_name: str | None = None, *, prompt: str | None = None, settings: Settings = ()) -> Result:
        """The marginals of p(c | y, settings)."""
        return concepts(self._trained, Instruction.of(self._trained, class_name, prompt), settings)

    def generate(
        self,
        class_name: str | None = None,
        *,
        prompt: str | None = None,
        settings: Settings = (),
        count: int = 1,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
        eta: float | None = None,
        sampler: str | None = None,
        height: int | None = None,
        width: int | None = None,
        rounds: int = 1,
    ) -> list[Generated]:
        """Images that vary as the class does, each with the concept vector that made it."""
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps, guidance, eta, sampler)
        return generate(self._trained, instruction, settings, count, seed, sampling, (height, width), rounds)

    def interpret(
        self,
        images: Images | None = None,
        class_name: str | None = None,
        *,
        prompt: str | None = None,
        model: str | Model | None = None,
        method: str | None = None,
        null_text_steps: int | None = None,
        heat_maps: bool = False,
        count: int = 4,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Interpretation]:
        """p(c | x). With no images, `count` are drawn from `model` first.

        The method "calibrated" says what an image shows, and ignores the class. "matching" is the paper's: it says
        which concepts `model` used to draw the image from the class's prompt. `heat_maps` adds where the evidence lies.
        """
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps, guidance)
        inspection = Inspection.of(self._trained, sampling, model, method, null_text_steps)
        results = interpret(inspection, None if images is None else list_images(images), instruction, count, seed)
        return [with_heat_maps(self._trained, result) for result in results] if heat_maps else results

    def debug(
        self,
        images: Images | None = None,
        class_name: str | None = None,
        *,
        prompt: str | None = None,
        model: str | Model | None = None,
        method: str | None = None,
        null_text_steps: int | None = None,
        prompt_template: str | None = None,
        negative_prompt: str = "",
        unlikely: float = UNLIKELY,
        heat_maps: bool = False,
        count: int = 4,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Diagnosis]:
        """`interpret`, beside p(c | y). What the class shows less often than `unlikely` is wrong."""
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps, guidance)
        inspection = Inspection.of(
            self._trained, sampling, model, method, null_text_steps, prompt_template, negative_prompt
        )
        results = debug(inspection, None if images is None else list_images(images), instruction, count, seed, unlikely)
        return [with_heat_maps(self._trained, result) for result in results] if heat_maps else results

    def intervene(
        self,
        images: Images,
        class_name: str | Sequence[str | None] | None = None,
        *,
        prompt: str | None = None,
        settings: Settings | list[dict[str, float]] = (),
        regenerate: bool | None = None,
        mask: Source | None = None,
        strength: float | None = None,
        sweep: str | None = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Intervention]:
        """Edit images to the settings or, with none, to what their class expects.

        A list of classes, or of dicts of settings, gives each image its own.
        `regenerate` draws a fresh image instead, and `sweep` gives five results per image, from 0 to 1.
        """
        trained, listed = self._trained, list_images(images)
        names = [class_name] * len(listed) if class_name is None or isinstance(class_name, str) else list(class_name)
        each: Any = settings if isinstance(settings, Mapping | str) else list(settings)
        if not (each and isinstance(each, list) and isinstance(each[0], Mapping)):
            each = [each] * len(listed)
        for kind, given in (("classes", names), ("dicts of settings", each)):
            if len(given) != len(listed):
                raise InputError(f"There are {len(listed)} images, but {len(given)} {kind}.")
        instructions = [Instruction.of(trained, name, prompt) for name in names]
        regenerate = trained.config.inference.regenerate if regenerate is None else regenerate
        options = Options(regenerate, None if mask is None else read_mask(mask), strength, guidance, sweep, seed)
        inspection = Inspection.of(trained, trained.sampling(steps, guidance))
        return intervene(inspection, listed, instructions, each, options)

    def impute(
        self,
        images: Images,
        mask: Source,
        class_name: str | None = None,
        *,
        prompt: str | None = None,
        settings: Settings = (),
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Imputation]:
        """Fill the white part of the mask, with concepts inferred from the class and from what is visible."""
        trained, listed = self._trained, list_images(images)
        instructions = [Instruction.of(trained, class_name, prompt)] * len(listed)
        return impute(trained, listed, read_mask(mask), instructions, settings, seed, trained.sampling(steps, guidance))

    def audit(
        self,
        model: str | Model | None = None,
        *,
        against: str | Model | None = None,
        against_seed: int | None = None,
        images: str | Path | None = None,
        verify: str | Path | None = None,
        classes: Sequence[str] = (),
        count: int = 32,
        adherence: bool = False,
        method: str | None = None,
        null_text_steps: int | None = None,
        prompt_template: str | None = None,
        negative_prompt: str = "",
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> Audit:
        """Draw `count` images per class from `model`, or per concept for `adherence`, and test what it gets wrong.

        With `against`, test what differs from that model, on the same seeds. `images` is a folder, with a sub-folder
        for each class, to audit in place of a model. `verify` is a table of checked images to score the reader on.
        """
        sampling = self._trained.sampling(steps, guidance)
        ours, theirs = (
            Inspection.of(self._trained, sampling, each, method, null_text_steps, prompt_template, negative_prompt)
            for each in (model, against)
        )
        folder, table = (None if path is None else Path(path) for path in (images, verify))
        scope = Scope(_listed(classes), count, seed, adherence, folder, table)
        return audit(ours, scope, None if against is None else theirs, seed if against_seed is None else against_seed)


def _listed(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
