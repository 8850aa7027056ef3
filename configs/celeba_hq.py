"""CelebA-HQ with 6 classes and 8 concepts, as in the paper's App. C and D, on Stable Diffusion 2.1-base.

    python train.py --config configs/celeba_hq.py --data.path CelebAMask-HQ.zip

Needs a GPU. Not yet run on Stable Diffusion's weights; the paper reports FID 52.89 and concept accuracy 0.818.
Add --preset paper for the paper's own method, and --data.all-concepts for all 40 attributes.
"""

from ecdm_jax.config import ENCODERS, Calibration, CelebAHQ, Config, Optimiser, Sampling

config = Config(
    data=CelebAHQ(),
    steps=15_000,  # our choice: the paper only says at most 100 passes
    batch_size=4,
    checkpoint_every=1000,
    optimiser=Optimiser(learning_rate=4e-3),
    sampling=Sampling(guidance=7.5),
    calibration=Calibration(encoders=ENCODERS),
)
