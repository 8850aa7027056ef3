"""AWA2 with 24 animals and 45 concepts, as in the paper's App. C and D, on Stable Diffusion 2.1-base.

    python train.py --config configs/awa2.py --data.path AwA2-data.zip

Needs a GPU. Not yet run on Stable Diffusion's weights; the paper reports FID 28.91 and concept accuracy 0.980.
Add --preset paper for the paper's own method, and --data.all-classes for all 50 animals.
"""

from ecdm_jax.config import AWA2, ENCODERS, Calibration, Config, Optimiser, Sampling

config = Config(
    data=AWA2(),
    steps=30_000,  # our choice: the paper only says at most 100 passes
    batch_size=4,
    checkpoint_every=1000,
    optimiser=Optimiser(learning_rate=4e-3),
    sampling=Sampling(guidance=7.5),
    calibration=Calibration(encoders=ENCODERS),
)
