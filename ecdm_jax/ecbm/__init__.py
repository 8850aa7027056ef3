"""The energy-based concept bottleneck classifier, and its baselines. Equation numbers are those of its slides."""
