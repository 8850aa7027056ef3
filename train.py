import sys

from ecdm_jax.cli import main

sys.exit(main(["train", *sys.argv[1:]]))
