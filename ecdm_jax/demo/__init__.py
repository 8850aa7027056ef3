"""The built-in backbone: a miniature Stable Diffusion trained on Sketchbirds by `tools/pretrain.py`."""
