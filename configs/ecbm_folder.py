"""ECBM on your own images, with frozen SigLIP 2 features. A CPU is enough.

    python train.py --config configs/ecbm_folder.py --data.path photos/

docs/data.md describes the table of labels.
"""

from ecdm_jax.config import ECBMConfig, Folder

config = ECBMConfig(data=Folder(), backbone="auto")
