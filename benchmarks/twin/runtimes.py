"""A twin's network in OpenVINO or ONNX Runtime, set up for throughput or for one image's delay."""

import concurrent.futures
import contextlib
import logging
import os
import pathlib
import sys
import tempfile
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

# These libraries would otherwise report their use over the network.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}

Network = Callable[[np.ndarray], np.ndarray]  # From normalised images to their features.


def converted(runtime: str, module: nn.Module, examples: np.ndarray, is_alone: bool) -> Network:
    """Returns the module in a runtime such as "openvino_int8". `examples` are some batches."""
    name, _, precision = runtime.partition("_")
    convert = {"openvino": _openvino, "onnxruntime": _onnxruntime}[name]
    logging.disable(logging.WARNING)
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        run = convert(module, examples, precision == "int8", is_alone)
    return lambda images: np.concatenate(run(images.reshape(-1, *examples.shape[1:])))


def _openvino(module: nn.Module, examples: np.ndarray, int8: bool, is_alone: bool) -> Callable:
    """Its floating point is bfloat16 where the CPU has it. Its int8 has steps fixed in advance."""
    import nncf
    import openvino

    first = torch.from_numpy(examples[0])
    model = openvino.convert_model(module, example_input=first, input=list(first.shape))
    if int8:
        kind = nncf.ModelType.TRANSFORMER if hasattr(module, "blocks") else None
        data = nncf.Dataset(list(examples))
        model = nncf.quantize(model, data, subset_size=len(examples), model_type=kind)
    hint = {"PERFORMANCE_HINT": "LATENCY" if is_alone else "THROUGHPUT"}
    queue, results = openvino.AsyncInferQueue(openvino.compile_model(model, "CPU", hint)), {}
    queue.set_callback(lambda done, i: results.update({i: done.get_output_tensor().data.copy()}))

    def run(batches: np.ndarray) -> list[np.ndarray]:
        for i, batch in enumerate(batches):
            queue.start_async(batch, i)
        queue.wait_all()
        return [results.pop(i) for i in range(len(batches))]

    return run


def _onnxruntime(module: nn.Module, examples: np.ndarray, int8: bool, is_alone: bool) -> Callable:
    """Its floating point is float32. Its int8 finds the activations' steps in each call."""
    import onnxruntime
    from onnxruntime import quantization

    options, cores = onnxruntime.SessionOptions(), os.cpu_count() or 1
    options.intra_op_num_threads = cores if is_alone else 1
    with tempfile.TemporaryDirectory() as folder:
        file, first = pathlib.Path(folder, "model.onnx"), torch.from_numpy(examples[0])
        torch.onnx.export(module, (first,), file, input_names=["x"], dynamo=False)
        if int8:
            products = ["MatMul", "Gemm"]
            quantization.quantize_dynamic(file, file, products, per_channel=True)
        session = onnxruntime.InferenceSession(file, options)
    threads = concurrent.futures.ThreadPoolExecutor(cores)
    return lambda batches: list(threads.map(lambda x: session.run(None, {"x": x})[0], batches))
