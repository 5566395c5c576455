"""On the CPU, Ingot, ONNX Runtime and OpenVINO take turns in one process, with the same number of threads."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import ingotrt

from . import int8
from .results import INGOT, Row, Timing
from .workloads import Case

Runner = Callable[[], list[Any]]
ROUNDS = 5
BOUND = 1e-4
DETECTOR_BOUND = 0.05
INT8_SLACK = 1.25  # how much further from FP32 than the Q/DQ file itself a program may be


def prepare_ingot(case: Case, threads: int) -> Runner:
    shapes = {name: x.shape for name, x in case.inputs.items()}
    engine = ingotrt.build(case.model, device="cpu", threads=threads, shapes=shapes, disk_cache=False)
    return lambda: list(engine.run(case.inputs).values())


def prepare_onnxruntime(case: Case, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_free_dimension_override_by_name("batch", case.batch)
    session = onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"])
    return lambda: list(session.run(None, case.inputs))


def prepare_openvino(case: Case, threads: int) -> Runner:
    # Importing its model converter would send usage statistics, and the runtime does not need it.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    model = core.read_model(case.model)
    model.reshape({name: list(x.shape) for name, x in case.inputs.items()})
    # Left alone, it would compute in BF16 on the CPUs that have it.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(case.inputs, share_inputs=True).values())


PEERS = {"onnxruntime": prepare_onnxruntime, "openvino": prepare_openvino}


def describe(peers: list[str], threads: int) -> str:
    versions = ", ".join(f"{peer} {version(peer)}" for peer in peers)
    return f"{ingotrt.describe_device('cpu').name}; {threads} threads; FP32. Peers: {versions or 'none'}."


def _time_turn(run: Runner, seconds: float) -> list[float]:
    time.sleep(0.1)  # lets the last program's threads stop spinning
    run()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def measure(case: Case, peers: list[str], threads: int, seconds: float) -> Row:
    runners, errors, builds = {}, {}, {}
    for program, prepare in ((INGOT, prepare_ingot), *((peer, PEERS[peer]) for peer in peers)):
        try:
            start = time.perf_counter()
            run = prepare(case, threads)
            builds[program] = time.perf_counter() - start
            errors[program] = case.error_of(run())
            runners[program] = run
        except Exception as error:
            print(f"{program} cannot run {case.name}: {error}", file=sys.stderr)
    times: dict[str, list[float]] = {program: [] for program in runners}
    for _ in range(ROUNDS):
        for program, run in runners.items():
            times[program] += _time_turn(run, seconds / ROUNDS)
    timings = {
        program: Timing(1e3 * statistics.median(times[program]), errors[program], builds[program])
        for program in runners
    }
    return Row(case.name, case.batch, timings, DETECTOR_BOUND if "boxes" in case.expected else BOUND)


def measure_int8(case: Case, peers: list[str], threads: int, seconds: float) -> Row:
    """Errors are from the FP32 outputs. Roundings tip easily, so no two programs give the same codes."""
    import onnxruntime

    quantized = replace(case, model=case.model.with_name("quantized.onnx"))
    if not quantized.model.exists():
        int8.quantize(case, quantized.model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    literal = onnxruntime.InferenceSession(quantized.model, options, providers=["CPUExecutionProvider"])
    bound = INT8_SLACK * case.error_of(literal.run(None, case.inputs))
    del literal
    row = measure(quantized, peers, threads, seconds)
    return replace(row, bound=bound + row.bound)
