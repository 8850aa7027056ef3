"""ECBM on drawn birds, with a small network that is trained from nothing. Nothing is downloaded.

python train.py --config configs/ecbm_demo.py
"""

from ecdm_jax.config import ECBMConfig, Sketchbirds

config = ECBMConfig(data=Sketchbirds(), backbone="builtin:small")
