"""FP16 on a GPU: the ingot command beside PyTorch's fast paths. Both time the device between two events."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import ingotrt

from . import overheads
from .results import INGOT, Row, Timing
from .workers import Worker
from .workloads import WORKLOADS, Case, create_network, random_inputs

PEERS = ("cudnn", "inductor", "max-autotune")
BOUND = 1e-2
DETECTOR_BOUND = 0.2
MOST_PEER_RUNS = 200
HOST_BYTES_PER_PEER = 3500 << 20
DEVICE_BYTES_PER_PEER = 2500 << 20


def describe(peers: list[str]) -> str:
    setting = f"{ingotrt.describe_device('gpu').name}; FP16."
    return f"{setting} Peers: PyTorch {version('torch')}." if peers else setting


def time_ingot(
    case: Case, command: Path, seconds: float, cache: Path, more_flags: Sequence[str] = ()
) -> tuple[Timing, float]:
    """Also gives the microseconds of an enqueue. The build fills `cache`, which starts empty."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for index, value in enumerate(case.inputs.values()):
            np.save(folder / f"input_{index}.npy", value)
        shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in case.inputs.items())
        flags = [f"--onnx={case.model}", f"--shapes={shapes}", "--fp16", "--noDataTransfers", f"--duration={seconds}"]
        flags += ["--inputIOFormats=fp16:chw", "--outputIOFormats=fp16:chw", "--useSpinWait"]
        flags += [f"--loadInputs={folder}", f"--saveOutputs={folder}", f"--exportTimes={folder}/times.json"]
        environment = os.environ | {"INGOT_CACHE_DIR": str(cache)}
        done = subprocess.run(
            [command, *flags, *more_flags], env=environment, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        outputs = [np.load(folder / f"output_{index}.npy") for index in range(len(case.expected))]
        queries = json.loads((folder / "times.json").read_text())
    build_seconds = float(re.findall(r"Engine built in (\S+) sec", done.stdout)[0])
    timing = Timing(statistics.median(query["computeMs"] for query in queries), case.error_of(outputs), build_seconds)
    return timing, 1e3 * statistics.median(query["endEnqMs"] - query["startEnqMs"] for query in queries)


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
    return torch.compile(network, dynamic=False, options={"freezing": True, "max_autotune": peer == "max-autotune"})


def _time_runs(run: Callable[[], Any], case: Case, seconds: float) -> Timing:
    import torch

    def median_ms(spans: list[list[Any]]) -> float:
        # The first round creates the events and puts the host well ahead, so the second has no wait for a launch.
        for start, end in spans * 2:
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return float(statistics.median(start.elapsed_time(end) for start, end in spans))

    spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(MOST_PEER_RUNS)]
    with torch.no_grad():
        count = max(5, int(500 * seconds / median_ms(spans[:3])))
        return Timing(median_ms(spans[:count]), case.error_of(_as_arrays(run())))


def prepare_pytorch(name: str, batch: int, peer: str, seconds: float) -> Callable[[], Timing]:
    """Ready-made model files may hold other weights, so the error is against this network's own FP32 result."""
    import torch

    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    workload = WORKLOADS[name]
    feeds = random_inputs(workload, batch)
    with torch.no_grad():
        network = create_network(name).cuda()
        inputs = [torch.from_numpy(x).cuda() for x in feeds.values()]
        case = Case(name, Path(), feeds, dict(zip(workload.outputs, _as_arrays(network(*inputs)), strict=True)))
        torch.cuda.empty_cache()
        torch.backends.cudnn.benchmark = True
        network = network.to(torch.float16, memory_format=torch.channels_last)
        inputs = [x.to(torch.float16, memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
        if workload.is_detector:
            run: Callable[[], Any] = partial(network, *inputs)
            run()
        else:
            run = _captured(partial(_optimized(network, inputs, peer), *inputs))
        torch.cuda.synchronize()
    return partial(_time_runs, run, case, seconds)


def _workers_that_fit() -> int:
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    device = ingotrt.describe_device("gpu").memory_bytes
    return max(1, min(2 * len(os.sched_getaffinity(0)), host // HOST_BYTES_PER_PEER, device // DEVICE_BYTES_PER_PEER))


def time_peers(
    cases: list[tuple[str, int]], peers: list[str], seconds: float, patience: float, settle: Callable[[], None]
) -> dict[tuple[str, int], dict[str, Timing]]:
    """Compiles side by side, which takes minutes. `settle` waits for other work that would disturb the timing."""
    # A detector's shapes depend on its data, so it can be neither traced nor captured, and all paths are the same.
    jobs = [(*case, peer) for case in cases for peer in (peers[:1] if WORKLOADS[case[0]].is_detector else peers)]
    timings: dict[tuple[str, int], dict[str, Timing]] = {case: {} for case in cases}
    size = _workers_that_fit()
    for first in range(0, len(jobs), size):
        deadline = time.monotonic() + patience
        workers = {job: Worker(partial(prepare_pytorch, *job, seconds)) for job in jobs[first : first + size]}
        try:
            for worker in workers.values():
                worker.wait_until_ready(deadline)
            settle()
            for (name, batch, peer), worker in workers.items():
                try:
                    timings[name, batch][peer] = timing = worker.measure()
                    print(f"{name}:{batch}  {peer} {timing.ms:.4g}", flush=True)
                except Exception as error:
                    print(f"{peer} cannot run {name}:{batch}: {str(error)[:300]}", file=sys.stderr)
        finally:
            for worker in workers.values():
                worker.stop()
            for worker in workers.values():
                worker.join()
    return timings


def measure(
    case: Case, peers: dict[str, Timing], command: Path, seconds: float, costs: list[overheads.Overheads]
) -> Row:
    """Adds to `costs` at a workload's first batch size."""
    timings = dict(peers)
    try:
        with tempfile.TemporaryDirectory() as cache:
            timings[INGOT], enqueue_us = time_ingot(case, command, seconds, Path(cache))
            if all(known.name != case.name for known in costs):
                costs.append(overheads.measure(case, Path(cache), enqueue_us))
    except (RuntimeError, ingotrt.Error) as error:
        print(f"{INGOT} cannot run {case.name}: {error}", file=sys.stderr)
    is_detector = "boxes" in case.expected
    return Row(case.name, case.batch, timings, DETECTOR_BOUND if is_detector else BOUND, in_mean=not is_detector)
