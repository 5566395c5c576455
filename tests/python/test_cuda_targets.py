"""Each family of CUDA kernels compiles for GPUs that are not present, with each release of NVRTC."""

import contextlib
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import ingotrt
from command import Command
from graphs import Graph, random

FAMILIES = {
    "map",
    "rows",
    "window",
    "depthwise",
    "diagonal",
    "excite",
    "matvec",
    "tiled",
    "scan",
    "sort",
    "scatter",
    "nms",
}


def every_family():
    g = Graph()
    x = g.MaxPool(g.Relu(g.input(random(1, 8, 24, 24))), kernel_shape=[2, 2])
    x = g.Relu(g.Conv(x, random(8, 2, 3, 3), group=4))
    x = g.Conv(g.Relu(g.Conv(x, random(64, 8, 1, 1))), random(64, 1, 5, 5), group=64)
    gate = g.Conv(g.Relu(g.Conv(g.GlobalAveragePool(x), random(8, 64, 1, 1))), random(64, 8, 1, 1))
    scores = g.Softmax(g.MatMul(g.Flatten(g.Sigmoid(gate)), random(64, 40)))
    best = g.TopK(g.CumSum(scores, 1), [3], outputs=2)
    g.output(g.ScatterElements(scores, best[1], best[0], axis=1))
    many = 1 << 20  # so that they are sorted by digits
    g.output(g.ScatterElements(random(9), g.input(np.zeros(many, np.int64)), g.input(random(many)), reduction="add"))
    g.output(g.MatMul(g.input(random(256, 256, dtype=np.float64)), random(256, 256, dtype=np.float64)))
    return g.output(g.NonMaxSuppression(g.input(random(1, 40, 4)), g.Unsqueeze(scores, [0]), [5])).model()


def every_tensor_core_kernel():
    """The layers are large, so that they take the largest tiles that the target has the shared memory for."""
    g = Graph()
    half = np.float16

    def given(*shape, dtype=half):
        return g.input(np.zeros(shape, dtype))

    def image(channels, dtype):
        return g.Transpose(given(16, 56, 56, channels, dtype=dtype), perm=[0, 3, 1, 2])

    g.output(g.MatMul(given(4096, 512), random(512, 1024, dtype=half)))
    g.output(g.MatMul(given(4096, 256, dtype=np.float32), random(256, 512)))
    g.output(g.Conv(image(64, half), random(128, 64, 3, 3, dtype=half), pads=[1] * 4))
    g.output(g.Conv(given(8, 3, 96, 96), random(32, 3, 3, 3, dtype=half), strides=[2, 2]))
    g.output(g.ConvInteger(image(64, np.int8), np.ones((64, 64, 3, 3), np.int8)))
    for queries, keys in (256, 256), (1, 4096):
        q, k, v = (given(2, 8, length, 128) for length in (queries, keys, keys))
        g.output(g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v))
    return g.model()


@pytest.fixture
def nvrtc(request, build_dir, monkeypatch):
    """Chooses an older NVRTC by its major release. With None, it is the one that Ingot finds."""
    if request.param:
        found = sorted(build_dir.glob(f"nvrtc{request.param}/nvidia/*/lib/libnvrtc.so.*"))
        if not found:
            pytest.skip(f"`scripts/setup.sh test` installs NVRTC {request.param}")
        monkeypatch.setenv("INGOT_NVRTC", str(found[0]))


def compilers(**targets):
    pairs = [(name, f"sm_{sm}") for name, known in targets.items() for sm in known]
    cases = [pytest.param(name.removeprefix("nvrtc") or None, target, id=f"{name}-{target}") for name, target in pairs]
    return pytest.mark.parametrize(("nvrtc", "target"), cases, indirect=["nvrtc"])


def build_for(target, model, **options):
    try:
        return ingotrt.build(model, target=target, disk_cache=False, **options)
    except ingotrt.Error as error:
        if "needs NVRTC" not in str(error):
            raise
        return pytest.skip(str(error))


@compilers(nvrtc=[75, 86, 90, 120], nvrtc12=[90], nvrtc11=[75, 87])
def test_every_family_compiles(nvrtc, target, monkeypatch, caplog):
    monkeypatch.setenv("INGOT_CUDA_KERNEL", "diagonal_expand*")
    monkeypatch.setenv("INGOT_CUDA_SKIP", "gemm")  # it would take in the product and the softmax
    with caplog.at_level(logging.DEBUG, "ingotrt"):
        engine = build_for(target, every_family(), fp16=True)
    assert "cannot be used" not in caplog.text
    used = {word for step in engine.steps for word in re.split("[_+]", step.kernel)}
    assert used >= FAMILIES, used


@compilers(
    nvrtc=[75, 80, 86, 87, 89, 100, 120], nvrtc12=[75, 80, 86, 87, 89, 90, 100, 120], nvrtc11=[75, 80, 86, 87, 89]
)
def test_the_tensor_core_kernels_compile_and_fit(nvrtc, target, caplog):
    with caplog.at_level(logging.DEBUG, "ingotrt"):
        engine = build_for(target, every_tensor_core_kernel())
    assert "cannot be used" not in caplog.text  # as it would be if it took too much shared memory
    kernels = [step.kernel for step in engine.steps if step.kernel.endswith("mma")]
    assert sum(name.startswith("gemm") for name in kernels) == 5, kernels
    assert any(name.startswith("attention") and "_split" in name for name in kernels), kernels
    assert sum(name.startswith("attention") for name in kernels) == 2, kernels
    assert any("wgmma" in name for name in kernels) == (target == "sm_90"), kernels


def test_sizes_past_32_bits_get_wide_indices():
    g = Graph()
    g.output(g.ReduceSum(g.Relu(g.input(np.zeros((1, 8), np.float32), "x", dims=["n", 8])), [0]))
    for rows, index_type in (1 << 20, "int"), (1 << 29, "long long"):
        sources = []
        shapes = {"x": ((1, 8), (64, 8), (rows, 8))}
        build_for("sm_80", g.model(), shapes=shapes, dump=lambda name, text, found=sources: found.append(text))
        assert any(text.startswith(f"#define ING_INDEX {index_type}\n") for text in sources)


def test_a_missing_compiler_is_named_with_a_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("INGOT_NVRTC", str(tmp_path / "libnvrtc.so"))
    g = Graph()
    g.output(g.Relu(g.input(random(3))))
    with pytest.raises(ingotrt.Error, match=r"(?s)needs NVRTC.*INGOT_NVRTC=.*pip install"):
        ingotrt.build(g.model(), target="sm_80", disk_cache=False)


@pytest.mark.parametrize("name", ["sm_70", "sm_", "sm_90b", "sm_4294967386"])
def test_an_unknown_target_is_refused(name):
    with pytest.raises(ingotrt.Error, match=r"(?s)not a GPU target.*sm_90"):
        ingotrt.describe_device(name)


def test_an_engine_holds_the_code_of_its_branches_and_loops(monkeypatch):
    g = Graph()
    x = g.input(random(4), dims=["n"])
    then, otherwise, body = g.subgraph(), g.subgraph(), g.subgraph()
    _, going, state = body.input(np.int64(0)), body.input(True), body.input(random(4), dims=["n"])
    body.output(going, body.Sin(state))
    then.output(then.Loop(g.input(3), True, x, body=body))
    g.output(g.Exp(g.If(g.input(True), then_branch=then, else_branch=otherwise.output(otherwise.Cos(x)))))
    sources = []
    saved = build_for("sm_90", g.model(), dump=lambda _, text: sources.append(text)).serialize()
    for function in ("sin", "cos", "exp"):
        assert any(f"ing_{function}_f32(" in text for text in sources), function

    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    monkeypatch.setenv("INGOT_NVRTC", "/absent/libnvrtc.so")
    assert not ingotrt.load(saved, device="sm_90").was_rebuilt


def many_kernels():
    g = Graph()
    for function in "Sin", "Cos", "Exp", "Tanh", "Abs", "Neg", "Floor", "Ceil":
        g.output(getattr(g, function)(g.input(random(8 + len(g.feeds)))))
    return g


def compiler_processes():
    lists = Path("/proc/self/task").glob("*/children")
    children = []
    with contextlib.suppress(OSError):  # a thread may end meanwhile
        children = [Path(f"/proc/{child}/comm").read_text() for path in lists for child in path.read_text().split()]
    return [name for name in children if name.startswith("ingot-nvrtc")]


@pytest.mark.parametrize("cancels", [False, True])
def test_compilers_run_in_processes_that_end_with_the_build(cancels):
    if not Path("/proc/thread-self/children").exists():
        pytest.skip("this system does not list a process's children")
    seen = []

    def progress(phase, done, total):
        seen.extend(compiler_processes())
        return not (cancels and seen)

    with pytest.raises(ingotrt.Error, match="cancel") if cancels else contextlib.nullcontext():
        build_for("sm_80", many_kernels().model(), progress=progress)
    assert seen
    assert not compiler_processes()


@pytest.mark.parametrize("program", [None, "#!/bin/sh\nexit 1\n"])
def test_a_missing_or_broken_compiler_program_changes_nothing(ingot, build_dir, tmp_path, monkeypatch, program):
    build_for("sm_80", many_kernels().model())
    ingot.save(many_kernels())
    flags = ["--onnx=model.onnx", "--target=sm_80", "--noBuilderCache"]
    ingot(*flags, "--saveEngine=usual.engine")
    for path in [build_dir / "ingot", *build_dir.glob("libingot.so.?")]:
        shutil.copy(path, tmp_path)
    for path in build_dir.glob("lib*.so*"):
        if not path.name.startswith("libingot"):
            (tmp_path / path.name).symlink_to(path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    if program:
        (tmp_path / "ingot-nvrtc").write_text(program)
        (tmp_path / "ingot-nvrtc").chmod(0o755)
    Command(tmp_path / "ingot", tmp_path)(*flags, "--saveEngine=alone.engine")
    assert (tmp_path / "alone.engine").read_bytes() == (tmp_path / "usual.engine").read_bytes()


def test_processes_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("INGOT_NO_PROCESSES", "1")
    seen = []
    build_for("sm_80", many_kernels().model(), progress=lambda *_: seen.append(compiler_processes()))
    assert seen
    assert not any(seen)
