"""The records of a prepared TFDS split, with only a few of its files open at a time."""

import bisect
import functools
import hashlib
import itertools
import pathlib
import threading
from typing import Any

from fscil_jax.errors import UserError

_MOST_OPEN = 32  # macOS allows a process 256 open files, and ImageNet has 1,024 shards.


class Records:
    """Maps an index to a record's fields, with the image still encoded."""

    def __init__(self, builder: Any, split: str) -> None:
        shards = builder.info.splits[split].file_instructions
        self.files = [str(shard.filename) for shard in shards]
        self.starts = [0, *itertools.accumulate(shard.examples_in_shard for shard in shards)]
        # A shard closes when it has left this cache and no thread is reading it.
        self._open = functools.lru_cache(_MOST_OPEN)(_open)

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: int) -> Any:
        from tensorflow_datasets.proto import tf_example_pb2

        shard = bisect.bisect_right(self.starts, index) - 1
        try:
            reader, lock = self._open(self.files[shard])
            with lock:
                (record,) = reader.read([index - self.starts[shard]])
            return tf_example_pb2.Example.FromString(record).features.feature
        except Exception as error:  # The reader's C++ errors have no common type.
            reason = f"{self.files[shard]} is damaged or cannot be opened ({str(error)[:200]})"
            raise UserError(reason) from error

    def version(self) -> str:
        """Returns a hash that changes whenever a shard does."""
        paths = [pathlib.Path(file).resolve() for file in self.files]
        stamps = [(path, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()[:32]


def _open(file: str) -> tuple[Any, Any]:
    from array_record.python import array_record_module

    options = "readahead_buffer_size:0"  # Records are read in any order.
    reader = array_record_module.ArrayRecordReader(file, options, file_reader_buffer_size=2**15)
    return reader, threading.Lock()
