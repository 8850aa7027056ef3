"""Store a small ECDM run and ECBM run in today's format, with their answers: python tools/store_runs.py

Run it once for each new format. tests/api/test_stored_runs.py opens every stored format, so never rewrite an old one.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path += ["tests", "tests/api"]

import toy
from test_stored_runs import answers, backbone_of

from ecdm_jax import train
from ecdm_jax.config import Bottleneck, ECBMConfig, Folder
from ecdm_jax.runtime.run_format import FORMAT

folder = Path(f"tests/stored/format-{FORMAT}").resolve()
folder.mkdir(parents=True)
with tempfile.TemporaryDirectory() as scratch:
    data = toy.write_data(Path(scratch), count=240)
    configs = {
        "ecdm": replace(toy.config(backbone_of(folder), data), steps=60),
        "ecbm": ECBMConfig(
            Folder(path=str(data), image_size=toy.SIZE), 60, backbone="builtin:small", method=Bottleneck(hidden=8)
        ),
    }
    for name, config in configs.items():
        (train(config, folder / name).folder / ".lock").unlink(missing_ok=True)
(folder / "answers.json").write_text(json.dumps(answers(folder)) + "\n")
