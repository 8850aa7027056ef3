"""Kill a training process 30 times, every third time while it saves, and compare its end with an unbroken run's."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from measuring import report

from ecdm_jax.runtime.runs import Run

KILLS = 30
FLAGS = "--config demo --data.count 400 --steps 1200 --batch-size 2 --checkpoint-every 7 --calibration.timesteps 1"


def start(run: Path) -> subprocess.Popen:
    command = [sys.executable, Path(__file__).parents[1] / "train.py", *FLAGS.split(), "--out", run]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def main(unbroken: Path, broken: Path) -> None:
    if start(unbroken).wait():
        sys.exit("The unbroken run failed.")
    rng, during_a_save = np.random.default_rng(0), 0

    def newest() -> int:
        return max((int(path.name) for path in broken.glob("checkpoints/*") if path.name.isdigit()), default=0)

    def saving() -> bool:
        return any(broken.glob("checkpoints/*tmp*"))

    for kill in range(KILLS):
        process, before = start(broken), newest()
        while process.poll() is None and not (newest() > before and (kill % 3 or saving())):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.8 if kill % 3 else 0.03))
        if process.poll() is not None:
            sys.exit(f"The run ended by itself before kill {kill + 1}, with status {process.returncode}.")
        process.kill()
        process.wait()
        during_a_save += saving()
    if start(broken).wait():
        sys.exit("The broken run did not finish.")
    ends = [jax.tree.leaves((run.load_step(), run.load_calibration())) for run in map(Run.open, (unbroken, broken))]
    report("kill -9", kills=KILLS, during_a_save=during_a_save, same_bits=all(map(np.array_equal, *ends)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "unbroken"), Path(folder, "broken"))
