"""The two settings of the benchmarks: a trained run, held-out images, and a judge trained apart from ECDM.

Runs are kept under runs/benchmarks. The faces and the other miniatures come from the folder that ECDM_SHARED names.
"""

import argparse
import csv
import dataclasses
import functools
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from judge import SIZE, Judge
from PIL import Image

from ecdm_jax import ECDM, train
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.cli.configs import load_config
from ecdm_jax.config import CelebAHQ, Config, Folder, Sampling
from ecdm_jax.data import sketchbirds
from ecdm_jax.data.catalogue import Catalogue, open_picture
from ecdm_jax.data.sources import load_catalogue
from ecdm_jax.images import fit, to_image, to_values
from ecdm_jax.storage import cached
from ecdm_jax.tasks.trained import Trained

RUNS = Path("runs/benchmarks")


def shared(name: str) -> Path:
    if "ECDM_SHARED" not in os.environ:
        sys.exit(f"This benchmark needs {name}. Set ECDM_SHARED to the folder that holds it (see docs/results.md).")
    return Path(os.environ["ECDM_SHARED"]) / name


def report(name: str, **figures: Any) -> None:
    """One line of JSON for each measurement."""
    rounded = {key: round(float(x), 4) if isinstance(x, float | np.floating) else x for key, x in figures.items()}
    print(json.dumps({"measurement": name, **rounded}), flush=True)


def command_line(description: str | None, count: int) -> tuple["World", int, str]:
    """The world, the number of images and the split that a benchmark was asked for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("world", choices=["birds", "faces"], nargs="?", default="birds")
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--split", choices=["test", "calibration"], default="test", help="tune on calibration only")
    arguments = parser.parse_args()
    return World.named(arguments.world), arguments.count, arguments.split


def matrix(results: Any, field: str = "concepts") -> np.ndarray:
    return np.array([list(getattr(result, field).values()) for result in results])


@dataclasses.dataclass(frozen=True)
class HeldOut:
    images: list[Image.Image]
    truth: np.ndarray
    classes: list[str]
    usual: np.ndarray  # the look-up baseline: each concept's rate in the training images of the same class

    def agreement(self, readings: np.ndarray) -> dict[str, float]:
        """Accuracy over all (image, concept) pairs, and over those that differ from the class's usual value."""
        right = (readings > 0.5) == self.truth
        return {"accuracy": right.mean(), "atypical": right[(self.usual > 0.5) != self.truth].mean()}


@dataclasses.dataclass
class World:
    name: str
    config: Config

    @classmethod
    def named(cls, name: str) -> "World":
        return cls(name, load_config("demo") if name == "birds" else _faces_config())

    @functools.cached_property
    def trained(self) -> Trained:
        return Trained(train(self.config, RUNS / self.name).folder)

    @functools.cached_property
    def model(self) -> ECDM:
        return ECDM(self.trained)

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return load_catalogue(self.config.data)

    def held_out(self, count: int, split: str = "test") -> HeldOut:
        data, training = self.catalogue, self.catalogue.rows("train")
        rows, names = data.rows(split)[:count], data.vocabulary.classes
        usual = np.stack([data.labels.values[training[data.classes[training] == y]].mean(0) for y in range(len(names))])
        images = [open_picture(data.pictures[row]) for row in rows]
        return HeldOut(
            images, data.labels.values[rows] > 0.5, [names[y] for y in data.classes[rows]], usual[data.classes[rows]]
        )

    @functools.cached_property
    def judge(self) -> Judge:
        if self.name == "birds":
            return Judge.trained("birds", _any_birds, steps=1000)
        return Judge.trained("faces", self._training_faces, steps=1000)

    def _training_faces(self) -> tuple[np.ndarray, np.ndarray]:
        """Each face as it is and through the autoencoder, since generated faces have its blur."""
        rows, backbone = self.catalogue.rows("train"), Backbone(self.config.backbone)
        real = np.stack([fit(open_picture(self.catalogue.pictures[row]), SIZE) for row in rows])
        soft = np.stack([np.asarray(to_image(x)) for x in backbone.decode(backbone.encode(to_values(real)))])
        return np.concatenate([real, soft]), np.tile(self.catalogue.labels.values[rows], (2, 1))


def _any_birds() -> tuple[np.ndarray, np.ndarray]:
    """Every trait is drawn on its own, so the judge cannot guess one from another."""
    rng = np.random.default_rng(77)
    birds = [sketchbirds.any_bird(rng) for _ in range(6000)]
    pixels = np.stack([np.asarray(sketchbirds.draw(bird, rng)) for bird in birds])
    return pixels, np.stack([sketchbirds.concept_vector(bird) for bird in birds])


def _faces_config() -> Config:
    return Config(
        data=Folder(path=str(cached("benchmarks", "faces", _write_faces)), prompt_template="a photo of the face {}"),
        backbone=str(shared("backbones/photos")),
        steps=1600,
        sampling=Sampling(steps=20),
    )


def _write_faces(folder: Path) -> None:
    """All 4,000 faces as a folder with labels.csv: the first 500 to test on, and the last 500 to calibrate on."""
    faces = load_catalogue(CelebAHQ(path=str(shared("data/celeba_hq.tar.gz")), all_classes=True))
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "class", "split", *faces.vocabulary.concepts])
        for place, row in enumerate(np.argsort([str(picture) for picture in faces.pictures])):
            name = Path(shutil.copy(str(faces.pictures[row]), folder)).name
            split = "test" if place < 500 else "calibration" if place >= len(faces.pictures) - 500 else "train"
            table.writerow([name, faces.vocabulary.classes[faces.classes[row]], split, *faces.labels.values[row]])
