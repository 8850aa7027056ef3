"""`ECDM`: a trained run, with a method for each job. It writes no files."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ecdm_jax.concepts import Settings
from ecdm_jax.errors import InputError
from ecdm_jax.images import Source, list_images, read_mask
from ecdm_jax.tasks.audit import audit
from ecdm_jax.tasks.concepts import Instruction, concepts
from ecdm_jax.tasks.debug import UNLIKELY, debug
from ecdm_jax.tasks.generate import generate
from ecdm_jax.tasks.impute import impute
from ecdm_jax.tasks.interpret import Inspection, interpret
from ecdm_jax.tasks.intervene import Options, intervene
from ecdm_jax.tasks.results import Audit, Diagnosis, Generated, Imputation, Interpretation, Intervention, Result
from ecdm_jax.tasks.trained import Trained

Images = Source | Iterable[Source]


class ECDM:
    """Named concepts on a frozen Stable Diffusion.

    Images are paths, folders or PIL images. `settings` are `{"red crown": 1}` or `["red crown=1"]`. A `prompt` may
    replace `class_name`; with neither, a job averages over the classes. `steps`, `guidance` and `eta` default to the
    run's own. A mistake in any argument raises `InputError`.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained = trained

    @classmethod
    def load(
        cls,
        run: str | Path,
        *,
        backbone: str | None = None,
        networks: Collection[str] = (),
        preset: str | None = None,
        batch_size: int | None = None,
    ) -> "ECDM":
        """Open a run folder.

        `backbone` says where its backbone is now. `networks` lists the `module:Class` networks that it may import.
        `preset="paper"` answers by the paper's inference, however the run was trained.
        """
        return cls(Trained(run, backbone, [networks] if isinstance(networks, str) else networks, preset, batch_size))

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
        height: int | None = None,
        width: int | None = None,
        rounds: int = 1,
    ) -> list[Generated]:
        """Images that vary as the class does, each with the concept vector that made it."""
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps=steps, guidance=guidance, eta=eta)
        return generate(self._trained, instruction, settings, count, seed, sampling, (height, width), rounds)

    def interpret(
        self,
        images: Images | None = None,
        class_name: str | None = None,
        *,
        prompt: str | None = None,
        model: str | None = None,
        method: str | None = None,
        null_text_steps: int | None = None,
        count: int = 4,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Interpretation]:
        """p(c | x). With no images, `count` are drawn from `model` first.

        The method "calibrated" says what an image shows, and ignores the class. "matching" is the paper's: it says
        which concepts `model` used to draw the image from the class's prompt.
        """
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps=steps, guidance=guidance)
        inspection = Inspection.of(self._trained, sampling, model, method, null_text_steps)
        return interpret(inspection, None if images is None else list_images(images), instruction, count, seed)

    def debug(
        self,
        images: Images | None = None,
        class_name: str | None = None,
        *,
        prompt: str | None = None,
        model: str | None = None,
        method: str | None = None,
        null_text_steps: int | None = None,
        prompt_template: str | None = None,
        negative_prompt: str = "",
        unlikely: float = UNLIKELY,
        count: int = 4,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Diagnosis]:
        """`interpret`, beside p(c | y). What the class shows less often than `unlikely` is wrong."""
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps=steps, guidance=guidance)
        inspection = Inspection.of(
            self._trained, sampling, model, method, null_text_steps, prompt_template, negative_prompt
        )
        return debug(inspection, None if images is None else list_images(images), instruction, count, seed, unlikely)

    def intervene(
        self,
        images: Images,
        class_name: str | Sequence[str] | None = None,
        *,
        prompt: str | None = None,
        settings: Settings = (),
        regenerate: bool | None = None,
        mask: Source | None = None,
        strength: float | None = None,
        sweep: str | None = None,
        seed: int = 0,
        steps: int | None = None,
        guidance: float | None = None,
    ) -> list[Intervention]:
        """Edit images to the settings or, with none, to what their class expects. Each image may have its own class.

        `regenerate` draws a fresh image instead, and `sweep` gives five results per image, from 0 to 1.
        """
        trained, listed = self._trained, list_images(images)
        names = [class_name] * len(listed) if class_name is None or isinstance(class_name, str) else list(class_name)
        if len(names) != len(listed):
            raise InputError(f"There are {len(listed)} images, but {len(names)} classes.")
        instructions = [Instruction.of(trained, name, prompt) for name in names]
        regenerate = trained.config.inference.regenerate if regenerate is None else regenerate
        options = Options(regenerate, None if mask is None else read_mask(mask), strength, guidance, sweep, seed)
        inspection = Inspection.of(trained, trained.sampling(steps=steps, guidance=guidance))
        return intervene(inspection, listed, instructions, settings, options)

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
        instruction = Instruction.of(self._trained, class_name, prompt)
        sampling = self._trained.sampling(steps=steps, guidance=guidance)
        return impute(self._trained, list_images(images), read_mask(mask), instruction, settings, seed, sampling)

    def audit(
        self,
        model: str | None = None,
        *,
        classes: Sequence[str] | None = None,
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
        """Draw `count` images per class from `model`, or per concept for `adherence`, and test what it gets wrong."""
        sampling = self._trained.sampling(steps=steps, guidance=guidance)
        inspection = Inspection.of(
            self._trained, sampling, model, method, null_text_steps, prompt_template, negative_prompt
        )
        return audit(inspection, [classes] if isinstance(classes, str) else list(classes or ()), count, seed, adherence)
