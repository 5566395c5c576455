"""Measures what the Triton backend adds to a batch, and checks that two replicas serve on through a restart.

    PYTHONPATH=build/python python -m bench.serving

It needs `scripts/setup.sh serve`, and HAProxy on the PATH. Everything listens on loopback.
"""

from __future__ import annotations

import contextlib
import http.client
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import ingotrt

from .triton_server import Server, free_ports

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("BUILD", ROOT / "build"))
WIDTH = 256
MODEL = f'<ir_version: 10, opset_import: ["": 20]> g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ y = Neg(x) }}'
BATCHES = (1, 8, 32)
ROUNDS = 200
CLIENTS = 8


def write_model(repository: Path, name: str, config: str = "") -> None:
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(f'backend: "ingot"\n{config}\n')
    onnx.save(onnx.parser.parse_model(MODEL), repository / name / "1/model.onnx")


class Client(http.client.HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port, timeout=60)

    def ask(self, model: str, value: int) -> None:
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, WIDTH], "data": [value] * WIDTH}
        self.request("POST", f"/v2/models/{model}/infer", json.dumps({"inputs": [tensor]}).encode())

    def is_answered(self, value: int) -> bool:
        response = self.getresponse()
        body = response.read()
        return response.status == 200 and json.loads(body)["outputs"][0]["data"] == [-value] * WIDTH


def engine_microseconds(rows: int) -> float:
    engine, x = ingotrt.build(onnx.parser.parse_model(MODEL)), np.ones((rows, WIDTH), np.float32)
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        engine.run({"x": x})
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def backend_microseconds(server: Server, requests: int) -> float:
    """The median of Triton's figure for a batch, from taking its requests to having filled their responses."""
    name, totals = f"batch_{requests}", [0]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(Client(server.port))) for _ in range(requests)]
        for _ in range(ROUNDS):
            for value, client in enumerate(clients):
                client.ask(name, value)
            if not all(client.is_answered(value) for value, client in enumerate(clients)):
                sys.exit("a request got a wrong answer")
            (batch,) = server.statistics(name)["batch_stats"]
            totals.append(sum(batch[f"compute_{part}"]["ns"] for part in ("input", "infer", "output")))
    return statistics.median(after - before for before, after in itertools.pairwise(totals)) / 1e3


def report_overhead(repository: Path) -> None:
    for size in BATCHES:
        waits_until_full = "dynamic_batching { max_queue_delay_microseconds: 60000000 }"
        write_model(repository, f"batch_{size}", f"max_batch_size: {size} {waits_until_full}")
    print("Requests in a batch   Engine   In Triton   Added")
    with Server(BUILD, repository) as server:
        for size in BATCHES:
            alone, served = engine_microseconds(size), backend_microseconds(server, size)
            print(f"{size:19} {alone:5.1f} us {served:8.1f} us {served - alone:4.1f} us", flush=True)


def wait_for(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)


def is_listening(port: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(Client(port)) as client:
        client.connect()
        return True
    return False


@contextlib.contextmanager
def load_balancer(first: Server, second: Server) -> Iterator[int]:
    ports = {"FRONT": free_ports(1), "REPLICA_1": first.port, "REPLICA_2": second.port}
    environment = os.environ | {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    command = ["haproxy", "-q", "-db", "-f", str(ROOT / "integrations/triton/haproxy.cfg")]
    with subprocess.Popen(command, env=environment) as process:
        try:
            wait_for(lambda: is_listening(ports["FRONT"]), "HAProxy")
            yield ports["FRONT"]
        finally:
            process.terminate()


def send_until(stop: threading.Event, port: int, number: int) -> Counter[bool]:
    outcomes: Counter[bool] = Counter()
    with contextlib.closing(Client(port)) as client:
        while not stop.is_set():
            value = outcomes.total() * CLIENTS + number
            try:
                client.ask("negate", value)
                outcomes[client.is_answered(value)] += 1
            except (OSError, http.client.HTTPException):
                outcomes[False] += 1
                client.close()
    return outcomes


def wait_for_traffic(server: Server) -> None:
    goal = server.statistics("negate")["inference_count"] + 500
    wait_for(lambda: server.statistics("negate")["inference_count"] >= goal, "a replica to get requests")


def report_restarts(repository: Path) -> bool:
    write_model(repository, "negate")
    stop = threading.Event()
    with (
        Server(BUILD, repository) as first,
        Server(BUILD, repository) as second,
        load_balancer(first, second) as port,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        clients = [pool.submit(send_until, stop, port, number) for number in range(CLIENTS)]
        try:
            wait_for_traffic(first)
            for end in (first.stop, lambda: first.process.kill()):
                end()
                first.process.wait()
                wait_for_traffic(second)
                first.start()
                wait_for_traffic(first)
        finally:
            stop.set()
        outcomes = sum((client.result() for client in clients), Counter[bool]())
    print(f"One of two replicas stopped, restarted, killed and restarted: {outcomes[False]} of {outcomes.total()} lost")
    return not outcomes[False]


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        report_overhead(Path(folder, "overhead"))
        if not shutil.which("haproxy"):
            sys.exit("the rest needs HAProxy: apt-get install haproxy")
        return 0 if report_restarts(Path(folder, "replicas")) else 1


if __name__ == "__main__":
    sys.exit(main())
