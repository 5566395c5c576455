"""Looks at the IR that the passes leave."""

import re

import ingotrt
from graphs import check


class Dump:
    """The lines of the IR after the last pass."""

    def __init__(self):
        self.lines = []

    def __call__(self, name, text):
        if name == "precision":
            self.lines += [line for line in text.splitlines() if line.startswith("%")]

    def of(self, primitive):
        return [line for line in self.lines if re.search(rf"\] = {primitive}\b", line)]

    def named(self, tensor):
        (line,) = [line for line in self.lines if line.endswith(f"# {tensor}")]
        return line

    def __contains__(self, text):
        return any(text in line for line in self.lines)


def checked_ir(g, device, *runs, **options):
    """Compares the results with ONNX Runtime's on the way."""
    dump = Dump()
    check(g, device, *runs, dump=dump, **options)
    return dump


def gpu_ir(g, **options):
    """Stops before any kernel is made, so it needs no GPU."""
    dump = Dump()
    try:
        ingotrt.build(g.model(), target="sm_90", dump=dump, progress=lambda *_: not dump.lines, **options)
    except ingotrt.CancelledError:
        return dump
    raise AssertionError("the build was not cancelled")
