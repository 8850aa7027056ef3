"""ECBM on CUB-200-2011's 112 concepts, with frozen SigLIP 2 features.

    python train.py --config configs/ecbm_cub.py [--data.path CUB_200_2011.tgz]

It takes ECDM's 20 species. docs/ecbm.md has the command for all 200 with fine-tuning, as in the slides.
"""

from ecdm_jax.config import CUB, ECBMConfig

config = ECBMConfig(data=CUB(), backbone="auto")
