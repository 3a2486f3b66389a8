"""`fscil`, with a checkpoint after every chunk, small shards and a short wait for dead hosts."""

import sys

from fscil_jax import cli, embedding, trainer
from fscil_jax.hardware import hosts

trainer.SAVE_EVERY, hosts.HEARTBEAT = -1, 10
embedding.shard_length = lambda size: 50
sys.exit(cli.main(sys.argv[1:]))
