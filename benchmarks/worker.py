"""One contender on one case, in a process of its own, so that its peak memory is its own.

It answers each line of standard input with a line of JSON. It must import without JAX and without
PyTorch, because it runs in the environments of both.
"""

import functools
import importlib
import json
import pathlib
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

JAX_CONTENDERS = ("product", "bare")
RUNTIMES = ("openvino", "openvino_int8", "onnxruntime", "onnxruntime_int8")
PROBED = 8  # Images whose features are compared.


class Job(NamedTuple):
    """What a contender makes of a case."""

    run: Callable[[], object]  # The timed work. It returns once the work is finished.
    probe: Callable[[], list[np.ndarray]]  # Float32 values that all contenders must agree on.
    rounded: Callable[[], list[np.ndarray]] = list  # The same features, from the timed arithmetic.


def main(contender: str, folder: str) -> None:
    product = contender in JAX_CONTENDERS
    module = importlib.import_module("benchmarks.product" if product else "benchmarks.twin.jobs")
    spec = json.loads(pathlib.Path(folder, "spec.json").read_text())
    arrays = dict(np.load(pathlib.Path(folder, "arrays.npz")))
    spec |= {kind: contender == kind for kind in ("tuned", "bare")}
    spec |= {"contender": contender, "folder": folder}
    job = getattr(module, spec["job"])(spec, arrays)

    def run() -> float:
        start = time.perf_counter()
        job.run()
        return time.perf_counter() - start

    def peak_bytes() -> int:
        return module.device_peak_bytes() or host_peak_bytes()

    def least_cosine() -> float | None:
        pairs = zip(rounded, job.probe(), strict=True) if (rounded := job.rounded()) else ()
        norm = functools.partial(np.linalg.norm, axis=1)
        cosines = [float(((a * b).sum(1) / (norm(a) * norm(b))).min()) for a, b in pairs]
        return min(cosines, default=None)

    def probe() -> list[Any]:
        return [np.ravel(values).tolist() for values in job.probe()]

    commands = {"run": run, "memory": peak_bytes, "probe": probe, "about": module.about}
    commands["cosine"] = least_cosine
    for line in sys.stdin:
        print(json.dumps(commands[line.strip()]()), flush=True)


def host_peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts at the parent's peak; this counter starts at zero.
    status = pathlib.Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
