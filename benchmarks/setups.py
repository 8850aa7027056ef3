"""The settings of the benchmarks. Each is a trained run with its data and its judge.

Runs are kept under runs/benchmarks. The photographs and the other miniatures are in the folder that ECDM_SHARED names.
`python benchmarks/setups.py NAME` trains one run, for `ecdm evaluate` to score.
"""

import csv
import dataclasses
import functools
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from measuring import shared
from PIL import Image

from ecdm_jax import ECDM, train
from ecdm_jax.cli.configs import load_config
from ecdm_jax.concepts import fold
from ecdm_jax.config import CUB, ENCODERS, Calibration, CelebAHQ, Config, Folder
from ecdm_jax.config.reading import SIGLIP
from ecdm_jax.data.datasets.celeba_hq import PAPER_ATTRIBUTES
from ecdm_jax.data.datasets.dataset import Dataset, open_picture
from ecdm_jax.data.datasets.sources import load_dataset
from ecdm_jax.data.pictures.images import fit
from ecdm_jax.evaluation.judge import Judge
from ecdm_jax.runtime.storage import cached
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.training.labelling import labelled_dataset

RUNS = Path("runs/benchmarks")
BIRD_WORDS = ("black feathers", "yellow feathers", "blue feathers", "a white breast", "open wings", "green leaves")


def matrix(results: Any, field: str = "concepts") -> np.ndarray:
    return np.array([list(getattr(result, field).values()) for result in results])


@dataclasses.dataclass
class Setup:
    name: str = "birds"

    @functools.cached_property
    def config(self) -> Config:
        if self.name == "birds":
            return load_config("demo")
        if self.name == "sdxl-birds":
            sys.path.append(str(Path(__file__).parents[1]))
            from tools.widen_to_sdxl import write

            return dataclasses.replace(load_config("demo"), backbone=str(cached("benchmarks", "sdxl-birds", write)))
        photos = {"backbone": str(shared("backbones/photos")), "calibration": Calibration(encoders=ENCODERS)}
        if self.name == "cub":
            return Config(data=CUB(path=str(shared("data/cub.tar.gz"))), steps=1200, **photos)
        if self.name == "cub-from-words":
            folder, subject = str(cached("benchmarks", self.name, _write_cub)), "a photo of the bird {}"
            birds = Folder(path=folder, prompt_template=subject, concept=BIRD_WORDS, encoder=(SIGLIP,))
            photos["calibration"] = Calibration(timesteps=4, probe_images=320, encoders=(SIGLIP,))
            return Config(data=birds, steps=1200, **photos)
        faces = Folder(path=str(cached("benchmarks", "faces", _write_faces)), prompt_template="a photo of the face {}")
        if self.name in ("faces-without-encoders", "faces-with-siglip"):  # DINOv2 is left to the judge of edits
            encoders = (SIGLIP,) if self.name == "faces-with-siglip" else ()
            photos["calibration"] = Calibration(
                timesteps=4, probe_images=1024, calibration_images=256, encoders=encoders
            )
        if self.name == "unlabelled-faces":
            folder = str(cached("benchmarks", self.name, _write_unlabelled_faces))
            faces = dataclasses.replace(faces, path=folder, concept=tuple(map(fold, PAPER_ATTRIBUTES)))
        return Config(data=faces, steps=1600, **photos)

    @functools.cached_property
    def trained(self) -> LoadedRun:
        return LoadedRun(train(self.config, RUNS / self.name).folder)

    @functools.cached_property
    def model(self) -> ECDM:
        return ECDM(self.trained)

    @functools.cached_property
    def data(self) -> Dataset:
        return labelled_dataset(self.config.data)

    @functools.cached_property
    def judge(self) -> Judge:
        return Judge.of(self.trained.run.config.data, self.trained.run.data, features="judge")

    def images(self, rows: np.ndarray) -> list[Image.Image]:
        return [open_picture(self.data.pictures[row]) for row in rows]

    def images_at_run_size(self, rows: np.ndarray) -> list[Image.Image]:
        return [Image.fromarray(fit(image, self.trained.generator.size)) for image in self.images(rows)]


def _write_faces(folder: Path) -> None:
    """All 4,000 faces as a folder with labels.csv: the first 500 to test on, and the last 500 to calibrate on."""
    faces = load_dataset(CelebAHQ(path=str(shared("data/celeba_hq.tar.gz")), all_classes=True))
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "class", "split", *faces.vocabulary.concepts])
        for place, row in enumerate(np.argsort([str(picture) for picture in faces.pictures])):
            name = Path(shutil.copy(str(faces.pictures[row]), folder)).name
            if place < 500:
                split = "test"
            elif place >= len(faces.pictures) - 500:
                split = "calibration"
            else:
                split = "train"
            table.writerow([name, faces.vocabulary.classes[faces.classes[row]], split, *faces.labels.values[row]])


def _write_unlabelled_faces(folder: Path) -> None:
    """The same faces with no class and no label. The table only keeps each in its split."""
    shutil.copytree(cached("benchmarks", "faces", _write_faces), folder)
    with (folder / "labels.csv").open(newline="") as file:
        rows = [(image, split) for image, _, split, *_ in csv.reader(file)]
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def _write_cub(folder: Path) -> None:
    """CUB's photographs in a folder for each species, with no labels."""
    birds = load_dataset(CUB(path=str(shared("data/cub.tar.gz"))))
    for picture, species in zip(birds.pictures, birds.classes, strict=True):
        (place := folder / birds.vocabulary.classes[species]).mkdir(parents=True, exist_ok=True)
        shutil.copy(str(picture), place)


if __name__ == "__main__":
    print(Setup(sys.argv[1]).trained.run.folder)
