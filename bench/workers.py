"""Prepares measurements side by side, each in a process of its own, and then takes them one at a time."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

# Does the slow work, and returns the measurement. It is sent to another process, so it must be picklable.
Preparation = Callable[[], Callable[[], Any]]


def _serve(prepare: Preparation, parent: Connection) -> None:
    try:
        measure = prepare()
        parent.send(None)
        parent.recv()
        parent.send(measure())
    except Exception as error:
        parent.send(RuntimeError(f"{type(error).__name__}: {error}"))
    # Shutting down would disturb the next measurement.
    parent.poll(None)


class Worker:
    def __init__(self, prepare: Preparation) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, its_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(prepare, its_end))
        self._process.start()
        its_end.close()
        self._failure: Exception | None = None

    def _receive(self) -> Any:
        try:
            return self._pipe.recv()
        except EOFError:
            return RuntimeError("its process died")

    def wait_until_ready(self, deadline: float) -> None:
        """The deadline is in terms of time.monotonic."""
        if self._pipe.poll(max(0.0, deadline - time.monotonic())):
            self._failure = self._receive()
        else:
            self._failure = TimeoutError("it was not ready in time")
            self.stop()

    def measure(self) -> Any:
        """Raises what went wrong, at this step or the one before."""
        if self._failure:
            raise self._failure
        self._pipe.send(None)
        result = self._receive()
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        self._process.kill()

    def join(self) -> None:
        self._process.join()
