"""ECBM on CelebA-HQ's 8 attributes, with frozen SigLIP 2 features.

    python train.py --config configs/ecbm_celeba.py --data.path CelebAMask-HQ.zip

Every face is used: those that fit none of ECDM's six classes form the class "other".
"""

from ecdm_jax.config import CelebAHQ, ECBMConfig

config = ECBMConfig(data=CelebAHQ(all_classes=True), backbone="auto")
