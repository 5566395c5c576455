"""One program's work in a process of its own: python first_result.py PROGRAM ACTION THREADS MODEL SAVED INPUTS

`save` compiles the model and saves the result; `run` loads that and runs it once. Each prints the monotonic clock
when it is done, and the process's peak memory in bytes. Only the one program is imported.
"""

import sys
import time
from typing import Any

import numpy as np

KEPT: list[object] = []  # tearing down is not part of the time


def ingot(action: str, threads: int, model: str, saved: str, inputs: dict[str, Any]) -> None:
    import ingotrt

    if action == "save":
        shapes = {name: x.shape for name, x in inputs.items()}
        ingotrt.build(model, device="cpu", threads=threads, shapes=shapes, disk_cache=False).save(saved)
    else:
        engine = ingotrt.load(saved, device="cpu", threads=threads)
        engine.run(inputs)
        KEPT.append(engine)


def onnxruntime(action: str, threads: int, model: str, saved: str, inputs: dict[str, Any]) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if action == "save":
        options.add_free_dimension_override_by_name("batch", len(next(iter(inputs.values()))))
        options.optimized_model_filepath = saved
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(saved, options, providers=["CPUExecutionProvider"])
        session.run(None, inputs)
        KEPT.append(session)


def openvino(action: str, threads: int, model: str, saved: str, inputs: dict[str, Any]) -> None:
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # it would send usage statistics
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if action == "save":
        network = core.read_model(model)
        network.reshape({name: list(x.shape) for name, x in inputs.items()})
        with open(saved, "wb") as file:
            file.write(core.compile_model(network, "CPU", settings).export_model().getbuffer())
    else:
        blob = openvino.Tensor(np.memmap(saved, np.uint8, "c"), shared_memory=True)
        request = core.import_model(blob, "CPU", settings).create_infer_request()
        request.infer(inputs, share_inputs=True)
        KEPT.append((blob, request))


def main(program: str, action: str, threads: str, model: str, saved: str, inputs: str) -> None:
    feeds = dict(np.load(inputs))
    if program != "nothing":
        {"Ingot": ingot, "onnxruntime": onnxruntime, "openvino": openvino}[program](
            action, int(threads), model, saved, feeds
        )
    now = time.monotonic()
    with open("/proc/self/status") as status:
        print(now, next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM")))


if __name__ == "__main__":
    main(*sys.argv[1:])
