"""Copy the demo's trained run into the package as builtin:demo, without its optimiser's state.

python train.py --config configs/demo.py && python tools/ship_demo.py runs/demo
"""

import dataclasses
import shutil
import sys

from ecdm_jax.runtime.runs import BUILTIN_RUNS, Run

if __name__ == "__main__":
    run = Run.open(sys.argv[1])
    shutil.rmtree(folder := BUILTIN_RUNS["builtin:demo"], ignore_errors=True)
    copy, arrays = dataclasses.replace(run, folder=folder), run.load_step()
    copy.write()
    copy.save_step(run.config.steps, {name: arrays[name] for name in ("params", "constants", "step")})
    copy.save_calibration(run.load_calibration())
