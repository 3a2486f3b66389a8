"""Runs an experiment: python launch.py --config=experiments/cifar_biag.py"""

import sys

from fscil_jax import cli

if __name__ == "__main__":
    sys.exit(cli.main(["run", *sys.argv[1:]]))
