"""FP16 on a GPU: the ingot command beside PyTorch's fast paths. Both time the device between two events."""

import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import ingotrt

from .results import INGOT, Row, Timing
from .workloads import Case, create_network

PEERS = ("cudnn", "inductor", "max-autotune")
BOUND = 1e-2
DETECTOR_BOUND = 0.2
PEER_RUNS = 200


def describe(peers: list[str]) -> str:
    setting = f"{ingotrt.describe_device('gpu').name}; FP16."
    return f"{setting} Peers: PyTorch {version('torch')}." if peers else setting


def time_ingot(case: Case, command: Path, seconds: float) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for index, value in enumerate(case.inputs.values()):
            np.save(folder / f"input_{index}.npy", value)
        shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in case.inputs.items())
        flags = [f"--onnx={case.model}", f"--shapes={shapes}", "--fp16", "--noDataTransfers", f"--duration={seconds}"]
        flags += ["--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw", "--useSpinWait"]
        flags += [f"--loadInputs={folder}", f"--saveOutputs={folder}", f"--exportTimes={folder}/times.json"]
        done = subprocess.run([command, *flags], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stderr)
        outputs = [np.load(folder / f"output_{index}.npy") for index in range(len(case.expected))]
        queries = json.loads((folder / "times.json").read_text())
    return Timing(statistics.median(query["computeMs"] for query in queries), case.error_of(outputs))


def _as_arrays(result: Any) -> list[Any]:
    return [x.float().cpu().numpy() for x in (result if isinstance(result, tuple) else (result,))]


def _captured(function: Callable[[], Any]) -> Callable[[], Any]:
    """The function as one CUDA graph, which leaves Python and the launches out of the time."""
    import torch

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(4):
            function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = function()

    # The graph holds bare addresses, so the function that owns the weights and inputs must stay alive with it.
    def replay(owner: object = function) -> Any:
        graph.replay()
        return result

    return replay


def _optimized(network: Any, inputs: list[Any], peer: str) -> Any:
    import torch

    if peer == "cudnn":
        return torch.jit.optimize_for_inference(torch.jit.trace(network, inputs, check_trace=False))
    torch.compiler.reset()
    return torch.compile(network, dynamic=False, options={"freezing": True, "max_autotune": peer == "max-autotune"})


def time_pytorch(case: Case, peer: str) -> Timing:
    """Ready-made model files may hold other weights, so the error is against this network's own FP32 result."""
    import torch

    torch.backends.cudnn.benchmark = True
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        network = create_network(case.name).cuda()
        inputs = [torch.from_numpy(x).cuda() for x in case.inputs.values()]
        case = replace(case, expected=dict(zip(case.expected, _as_arrays(network(*inputs)), strict=True)))
        network = network.to(torch.float16, memory_format=torch.channels_last)
        inputs = [x.to(torch.float16, memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
        # A detector's shapes depend on its data, so it can be neither traced nor captured.
        is_eager = "boxes" in case.expected
        run = partial(network, *inputs) if is_eager else _captured(partial(_optimized(network, inputs, peer), *inputs))
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(PEER_RUNS)]
        # The first round creates the events and puts the host well ahead, so the second has no wait for a launch.
        for start, end in spans * 2:
            start.record()
            result = run()
            end.record()
        torch.cuda.synchronize()
    ms = statistics.median(start.elapsed_time(end) for start, end in spans)
    return Timing(ms, case.error_of(_as_arrays(result)))


def measure(case: Case, peers: list[str], command: Path, seconds: float) -> Row:
    is_detector = "boxes" in case.expected
    timings = {}
    for program in (INGOT, *(peers[:1] if is_detector else peers)):
        try:
            timings[program] = time_ingot(case, command, seconds) if program == INGOT else time_pytorch(case, program)
        except Exception as error:
            print(f"{program} cannot run {case.name}: {error}", file=sys.stderr)
    return Row(case.name, case.batch, timings, DETECTOR_BOUND if is_detector else BOUND)
