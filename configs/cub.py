"""CUB-200-2011 with 20 species and 112 concepts, as in the paper's App. C and D, on Stable Diffusion 2.1-base.

    python train.py --config configs/cub.py [--data.path CUB_200_2011.tgz]

Needs a GPU. Not yet run on Stable Diffusion's weights; the paper reports FID 22.94 and concept accuracy 0.956.
Add --preset paper for the paper's own method, and --data.all-classes for all 200 species.
"""

from ecdm_jax.config import CUB, ENCODERS, Calibration, Config, Optimiser, Sampling

config = Config(
    data=CUB(),
    steps=12_000,  # about 100 passes over the training images, the paper's upper limit
    batch_size=4,
    checkpoint_every=1000,
    optimiser=Optimiser(learning_rate=4e-3),
    sampling=Sampling(guidance=7.5),
    calibration=Calibration(encoders=ENCODERS),
)
