"""`fscil`, with a checkpoint after every chunk, small shards and a short wait for dead hosts."""

import sys

from fscil_jax import cli, pipeline
from fscil_jax.hardware import hosts
from fscil_jax.runner import checkpointing

checkpointing.SAVE_EVERY, hosts.HEARTBEAT = -1, 10
pipeline.shard_length = lambda size: 50
sys.exit(cli.main(sys.argv[1:]))
