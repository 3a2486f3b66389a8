"""`fscil`, with a checkpoint after every chunk, small shards and a short wait for dead hosts."""

import sys

from fscil_jax import cli, cluster, embedding, trainer

trainer.SAVE_EVERY, cluster.HEARTBEAT = -1, 10
embedding.shard_length = lambda size: 50
sys.exit(cli.main(sys.argv[1:]))
