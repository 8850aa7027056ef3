"""Sampling and inversion. Knows no concepts: everything here takes a denoiser function."""
