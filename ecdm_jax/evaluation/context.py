"""What every score of an ECDM run shares: its data, its judge, the sampler, and the folder of kept work."""

import dataclasses
from pathlib import Path

import numpy as np
from PIL import Image

from ecdm_jax.config import Data, Drawn, Sampling
from ecdm_jax.config.data import FromFiles
from ecdm_jax.data.datasets.dataset import Dataset, open_picture
from ecdm_jax.data.datasets.latents import content_digests
from ecdm_jax.data.pictures.images import fit
from ecdm_jax.errors import InputError
from ecdm_jax.evaluation.judge import Judge
from ecdm_jax.evaluation.paper import DATA_SETS
from ecdm_jax.evaluation.workspace import Workspace
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.drawing_data import RECORD
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.tasks.prior import Instruction
from ecdm_jax.training.labelling import labelled_dataset


@dataclasses.dataclass(frozen=True)
class EvalContext:
    trained: LoadedRun
    data: Dataset
    judge: Judge
    workspace: Workspace
    sampling: Sampling
    seed: int

    def real(self, rows: np.ndarray) -> list[Image.Image]:
        return [
            Image.fromarray(fit(open_picture(self.data.pictures[row]), self.trained.generator.size)) for row in rows
        ]

    def instructions(self, rows: np.ndarray) -> list[Instruction]:
        named = bool(self.data.vocabulary.classes)
        return [self.trained.prior.of_label(int(y) if named and y >= 0 else None) for y in self.data.classes[rows]]


def run_data(run: Run, path: str | Path | None = None) -> tuple[Run, Dataset]:
    """The data that a run was trained on, and the run with `path` as its place."""
    if path is None and isinstance(run.config.data, Drawn) and (run.folder / "images" / RECORD).exists():
        path = run.folder / "images"  # which moves with the run
    if path is not None:
        if not isinstance(run.config.data, FromFiles):
            raise InputError("This run's data is drawn, not read from files: leave out `data_path`.")
        moved = dataclasses.replace(run.config.data, path=str(path))
        run = dataclasses.replace(run, config=dataclasses.replace(run.config, data=moved))
    try:
        dataset = labelled_dataset(run.config.data)
    except InputError as error:
        raise InputError(f"{error}\nIf the run's data has moved, name it with `data_path`.") from error
    if content_digests(dataset)[1] != run.data["digest"]:
        raise InputError(
            f"The images or labels have changed since {run.folder} was trained, so its test split is lost."
        )
    if not len(dataset.rows("test")):
        raise InputError(f"{run.folder} has no test images to be scored on. Train with a larger `data.test_share`.")
    return run, dataset


def data_name(data: Data) -> str:
    """The data set, and the name of its folder or archive if that is known."""
    path = data.path if isinstance(data, FromFiles) else None
    return DATA_SETS.get(data.source, data.source) + (f" ({Path(path).name})" if path else "")


def model_labelled_note(run: Run) -> dict[str, str]:
    """A line for the protocol, where the scores rest on labels that came from words."""
    names = ", ".join(run.model_labelled)
    return {"labels": f"model-labelled ({names}), so the scores are agreement with those labels"} if names else {}


def require_comparable(run: Run, other: Run) -> None:
    if run.data["digest"] != other.data["digest"]:
        raise InputError(
            f"{other.folder} was trained on other images, labels or splits, so the runs share no test set."
        )
