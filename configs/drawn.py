"""No data set: the backbone draws its own training images, and a model labels them.

    python train.py --config configs/drawn.py --backbone my.safetensors \
        --data.prompts "a photo of a nurse" "a photo of a chef" --data.concept "a woman|a man" eyeglasses

The images are kept in the run's folder. docs/results.md has the scores on a miniature. Stable Diffusion needs a GPU.
"""

from ecdm_jax.config import ENCODERS, Calibration, Config, Drawn

config = Config(data=Drawn(), steps=1200, calibration=Calibration(timesteps=4, encoders=ENCODERS))
