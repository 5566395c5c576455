"""Each family of plain CUDA kernels compiles for GPUs that are not present. INGOT_NVRTC tries another compiler."""

import logging
import re

import numpy as np
import pytest

import ingotrt
from graphs import Graph, random

FAMILIES = {"map", "rows", "window", "depthwise", "diagonal", "excite", "matvec", "scan", "sort", "scatter", "nms"}


def every_family():
    g = Graph()
    x = g.MaxPool(g.Relu(g.input(random(1, 8, 24, 24))), kernel_shape=[2, 2])
    x = g.Relu(g.Conv(x, random(8, 2, 3, 3), group=4))
    x = g.Conv(g.Relu(g.Conv(x, random(64, 8, 1, 1))), random(64, 1, 5, 5), group=64)
    gate = g.Conv(g.Relu(g.Conv(g.GlobalAveragePool(x), random(8, 64, 1, 1))), random(64, 8, 1, 1))
    scores = g.Softmax(g.MatMul(g.Flatten(g.Sigmoid(gate)), random(64, 40)))
    best = g.TopK(g.CumSum(scores, 1), [3], outputs=2)
    g.output(g.ScatterElements(scores, best[1], best[0], axis=1))
    return g.output(g.NonMaxSuppression(g.input(random(1, 40, 4)), g.Unsqueeze(scores, [0]), [5])).model()


def build_for(target, model, **options):
    try:
        return ingotrt.build(model, target=target, disk_cache=False, **options)
    except ingotrt.Error as error:
        if "needs NVRTC" not in str(error):
            raise
        return pytest.skip(str(error))


@pytest.mark.parametrize("target", ["sm_75", "sm_86", "sm_90", "sm_120"])
def test_every_family_compiles(target, monkeypatch, caplog):
    monkeypatch.setenv("INGOT_CUDA_KERNEL", "diagonal_expand*")
    with caplog.at_level(logging.DEBUG, "ingotrt"):
        engine = build_for(target, every_family(), fp16=True)
    assert "cannot be used" not in caplog.text
    used = {word for step in engine.steps for word in re.split("[_+]", step.kernel)}
    assert used >= FAMILIES, used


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
