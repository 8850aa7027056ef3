import sys

from ecdm_jax.cli import main

sys.exit(main())
