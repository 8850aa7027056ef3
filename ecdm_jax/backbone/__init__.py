"""A frozen Stable Diffusion 1.x or 2.x. The only package that imports diffusers."""
