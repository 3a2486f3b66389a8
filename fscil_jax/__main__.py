"""`python -m fscil_jax` is the `fscil` command."""

import sys

from fscil_jax import cli

sys.exit(cli.main())
