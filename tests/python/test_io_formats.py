"""--inputIOFormats and --outputIOFormats: every layout, on both devices."""

import numpy as np
import pytest

from graphs import Graph, assert_close, random

pytestmark = pytest.mark.devices("cpu", "gpu")
TYPES = {"fp16": np.float16, "fp32": np.float32}


def pad(x, axis, multiple):
    return np.pad(x, [(0, -size % multiple if i == axis else 0) for i, size in enumerate(x.shape)])


def pack(x, layout):
    """States each layout a second time, in NumPy's terms."""
    if layout == "dla_linear":
        return pad(x, 3, 64 // x.itemsize)
    if layout == "dla_hwc4":
        return pad(pad(np.moveaxis(x, 1, -1), 3, 4), 2, 16 // x.itemsize)
    order = layout.rstrip("0123456789")
    vector = int(layout[len(order) :] or 1)
    if order.endswith("c"):
        return np.moveaxis(pad(x, 1, vector), 1, -1)
    return np.moveaxis(pad(x, 1, vector).reshape(len(x), -1, vector, *x.shape[2:]), 2, -1)


@pytest.mark.parametrize(
    ("dtype", "shape", "taken", "given"),
    [
        ("fp16", (2, 3, 5, 7), "chw2", "hwc8"),
        ("fp16", (2, 3, 5, 7), "dla_hwc4", "dla_linear"),
        ("fp16", (2, 3, 2, 35), "dla_linear", "chw2"),
        ("fp16", (2, 19, 2, 3), "chw4", "chw16"),
        ("fp16", (2, 19, 2, 3), "chw16", "hwc16"),
        ("fp16", (2, 19, 2, 3), "hwc16", "chw4"),
        ("fp16", (2, 35, 2, 3), "hwc8", "chw32"),
        ("fp32", (2, 35, 2, 3), "chw32", "hwc"),
        ("fp32", (2, 5, 2, 3), "hwc", "chw"),
        ("fp16", (2, 35, 2, 3, 4), "cdhw32", "dhwc8"),
        ("fp16", (2, 35, 2, 3, 4), "dhwc8", "cdhw32"),
        ("fp32", (2, 3, 2, 3, 4), "dhwc", "dhwc"),
    ],
)
def test_formats_change_the_raw_files_only(ingot, device, dtype, shape, taken, given):
    g = Graph()
    x = random(*shape, dtype=TYPES[dtype])
    g.output(g.Neg(g.input(x.astype(np.float32), "in:0")), name="y")
    ingot.save(g)
    pack(x, taken).tofile(ingot.folder / "x.raw")
    flags = ["--onnx=model.onnx", f"--device={0 if device == 'gpu' else 'cpu'}", "--builderOptimizationLevel=0"]
    flags += [f"--inputIOFormats={dtype}:{taken}", f"--outputIOFormats={dtype}:{given}", "--dumpRawBindingsToFile"]
    ending = f"{'.'.join(map(str, shape))}.{dtype}.raw"
    for source in ("in:0:x.raw", "inputs"):
        assert_close(ingot.outputs(*flags, f"--loadInputs={source}"), [-x], 0)
        assert (ingot.folder / f"in_0.input.{ending}").read_bytes() == pack(x, taken).tobytes()
        assert (ingot.folder / f"y.output.{ending}").read_bytes() == pack(-x, given).tobytes()
