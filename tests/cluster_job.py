"""`fscil`, with a checkpoint after every chunk, small shards and short waits for the dead."""

import sys

from fscil_jax import cli, pipeline
from fscil_jax.hardware import hosts
from fscil_jax.runner import checkpointing
from fscil_jax.storage import leases

checkpointing.SAVE_EVERY, hosts.HEARTBEAT, leases.SECONDS = -1, 10, 12
pipeline.shard_length = lambda size: 50
sys.exit(cli.main(sys.argv[1:]))
