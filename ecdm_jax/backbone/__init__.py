"""A frozen Stable Diffusion 1.x, 2.x or XL. The only package that imports diffusers."""
