"""A run on the faces that `photos` draws itself, beside a run on real faces with people's labels.

Both have the same three attributes. The judge learned from people's labels.
"""

import csv
import dataclasses
import shutil
from pathlib import Path

import numpy as np
from face_judge import HELD_OUT, FaceJudge
from measuring import report, shared
from setups import RUNS

from ecdm_jax import ECDM, train
from ecdm_jax.cli.configs import load_config
from ecdm_jax.config import Calibration, Drawn, Folder
from ecdm_jax.data.datasets.dataset import open_picture
from ecdm_jax.runtime.storage import cached

PROMPT, NAMES = "a photo of the face", ("male", "smiling", "blond hair")
EACH, EDITS = 16, 8  # images of each combination; edits of each attribute in each direction
UNRELATED = 0.3  # a correlation in people's labels


def write_labelled(judge: FaceJudge, folder: Path) -> None:
    """Without the faces that are edited."""
    folder.mkdir()
    columns = [judge.concepts.index(name) for name in NAMES]
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", *NAMES])
        for picture, labels in zip(judge.faces.pictures[HELD_OUT:], judge.labels[HELD_OUT:], strict=True):
            table.writerow([Path(shutil.copy(str(picture), folder)).name, *labels[columns]])


def score_generation(name: str, model: ECDM, judge: FaceJudge) -> None:
    columns, right = [judge.concepts.index(concept) for concept in NAMES], []
    for seed, asked in enumerate(np.ndindex(*[2] * len(NAMES))):
        made = model.generate(settings=dict(zip(NAMES, asked, strict=True)), count=EACH, seed=seed)
        right.append((judge([each.image for each in made])[:, columns] > 0.5) == asked)
    each = np.concatenate(right).mean(0)
    report(
        f"{name}, images show what was asked", mean=each.mean(), each=dict(zip(NAMES, each, strict=True)), chance=0.5
    )


def score_edits(name: str, model: ECDM, judge: FaceJudge) -> None:
    """Of real faces that the judge reads rightly, and that neither it nor a run has learned from."""
    truth, cases = judge.labels[:HELD_OUT] > 0.5, []
    for k in map(judge.concepts.index, NAMES):
        for value in (False, True):
            rows = np.flatnonzero((truth[:, k] == value) & (judge.held_out[:, k] == value))[:EDITS]
            cases += [(row, k, not value) for row in rows]
    rows, columns, wanted = map(np.array, zip(*cases, strict=True))
    settings = [{judge.concepts[k]: float(value)} for k, value in zip(columns, wanted, strict=True)]
    edits = model.intervene([open_picture(judge.faces.pictures[row]) for row in rows], settings=settings)
    after, unrelated = (
        judge([each.image for each in edits]) > 0.5,
        np.abs(np.corrcoef(judge.labels.T)[columns]) < UNRELATED,
    )
    report(
        f"{name}, edits",
        count=len(edits),
        succeed=(after[np.arange(len(edits)), columns] == wanted).mean(),
        unrelated_stay=(after == judge.held_out[rows])[unrelated].mean(),
    )


def main() -> None:
    judge, base = FaceJudge(), dataclasses.replace(load_config("drawn"), backbone=str(shared("backbones/photos")))
    folder = cached("benchmarks", "three-attributes", lambda path: write_labelled(judge, path))
    real, small = Folder(path=str(folder), prompt_template=f"{PROMPT} {{}}"), Calibration(4, 560, 120, 120)
    configs = {
        "drawn": dataclasses.replace(base, data=Drawn(prompts=(PROMPT,), concept=NAMES)),
        "labelled": dataclasses.replace(base, data=real, calibration=small),
    }
    for name, config in configs.items():
        model = ECDM.load(train(config, RUNS / f"{name}-three-attributes").folder)
        score_generation(name, model, judge)
        score_edits(name, model, judge)


if __name__ == "__main__":
    main()
