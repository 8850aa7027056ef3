"""The command line: arguments in, results out. JAX is imported only once the arguments have been read."""

from ecdm_jax.cli.entry import main

__all__ = ["main"]
