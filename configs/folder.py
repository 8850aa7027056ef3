"""Your own images, with labels.csv or labels.xlsx beside them, on Stable Diffusion 2.1-base.

    python infer.py check --config configs/folder.py --data.path photos/
    python train.py --config configs/folder.py --data.path photos/ --data.prompt-template "a photo of the chair {}"

docs/data.md describes the table, and --data.concept for images that have none. The default backbone needs a GPU.
"""

from ecdm_jax.config import ENCODERS, Calibration, Config, Folder

config = Config(data=Folder(), calibration=Calibration(encoders=ENCODERS))
