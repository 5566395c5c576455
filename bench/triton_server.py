"""Starts and stops a Triton on loopback, for the serving benchmark and the tests."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import random
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

SERVE = Path(__file__).resolve().parents[1] / "scripts/serve.sh"
EXECUTABLE = "triton/pytriton/tritonserver/bin/tritonserver"  # in the build folder
START_SECONDS = 300


def free_ports(count: int) -> int:
    """The first of a run of free ports, below those that the kernel gives to outgoing connections."""
    while True:
        first = random.SystemRandom().randrange(10_000, 30_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first


class Server:
    """Serves a file or a repository, with HTTP on `port` and gRPC on the next."""

    def __init__(self, build: Path, model: Path, *flags: str) -> None:
        self.port = free_ports(3)
        self.command = [str(SERVE), str(model), str(self.port), *flags]
        self.environment = os.environ | {"BUILD": str(build.resolve())}

    def __enter__(self) -> Server:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with tempfile.TemporaryFile("w+") as log:
            self.process = subprocess.Popen(self.command, env=self.environment, stdout=log, stderr=log)
            deadline = time.monotonic() + START_SECONDS
            while self.process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    self.get("/v2")  # HTTP starts after the models and gRPC
                    return
                time.sleep(0.05)
            self.stop()
            log.seek(0)
            raise RuntimeError(f"Triton did not start:\n{log.read()}")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def get(self, path: str) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            return json.load(connection.getresponse())

    def statistics(self, model: str) -> Any:
        return self.get(f"/v2/models/{model}/stats")["model_stats"][0]
