"""ECBM on AWA2's 45 visible attributes, with frozen SigLIP 2 features.

    python train.py --config configs/ecbm_awa2.py --data.path AwA2-data.zip

Add --data.all-classes --data.all-concepts for all 50 animals and 85 attributes.
"""

from ecdm_jax.config import AWA2, ECBMConfig

config = ECBMConfig(data=AWA2(), steps=2000, backbone="auto")
