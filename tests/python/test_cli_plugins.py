"""Plugin libraries, through the example and one that misbehaves on request."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from graphs import Graph, assert_close, random

ROOT = Path(__file__).parents[2]
MODEL = "--onnx=model.onnx"

# Reverses a vector of bytes by way of its workspace, and gives its length too.
REVERSE = """
#include <ingot_plugin.h>

static bool mode_is(const ingot_plugin_call *call, const char *mode) {
  return strcmp(ingot_find_attribute(call, "mode")->strings[0], mode) == 0;
}

static const char *infer(ingot_plugin_call *call) {
  if (call->inputs[0].dtype != INGOT_NO_TYPE) return "the first input must be left out";
  call->outputs[0] = call->inputs[1];
  call->outputs[1].dtype = mode_is(call, "untyped") ? INGOT_NO_TYPE : INGOT_INT64;
  call->workspace_bytes = call->inputs[1].shape.dims[0];
  return NULL;
}

static const char *run(const ingot_plugin_call *call) {
  const int64_t count = call->inputs[1].shape.dims[0];
  const char *bytes = memcpy(call->workspace, call->inputs[1].data, count);
  for (int64_t i = 0; i < count; i++) ((char *)call->outputs[0].data)[i] = bytes[count - 1 - i];
  *(int64_t *)call->outputs[1].data = count * ingot_find_attribute(call, "factors")->ints[1];
  return mode_is(call, "fail") ? "out of ink" : NULL;
}

const ingot_plugin *ingot_plugin_entry(void) {
  static const ingot_plugin_op op = {NULL, "Reverse", infer, run};
  static const ingot_plugin plugin = {ABI, &op, 1};
  return &plugin;
}
"""


def compile_library(folder, source, *flags):
    (folder / "plugin.c").write_text(source)
    command = ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", *flags, "plugin.c", "-o", "plugin.so"]
    subprocess.run(command, cwd=folder, check=True)


def check_example(ingot, library, device):
    g = Graph()
    x, weights = random(3, 40), random(40, 40, scale=0.2)
    hidden = g.MatMul(g.input(x, "x", dims=["batch", 40]), weights)
    ingot.save(g.output(g.Add(g.SoftThreshold(hidden, domain="example", amount=0.5), hidden)))
    want = x @ weights + np.sign(x @ weights) * np.maximum(abs(x @ weights) - 0.5, 0)
    flags = [f"--device={device}", f"--plugins={library}", "--loadInputs=inputs"]
    for shapes in ([], ["--shapes=x:3x40"]):
        assert_close(ingot.outputs(MODEL, "--noTF32", "--saveEngine=m.engine", *shapes, *flags), [want])
    assert_close(ingot.outputs("--loadEngine=m.engine", *flags), [want])
    assert_close(ingot.outputs(MODEL, "--fp16", *flags), [want], 1e-2)
    assert_close(ingot.outputs(MODEL, "--int8", "--calibData=inputs", *flags), [want], 0.1)
    assert "SoftThreshold" in ingot.fails("--loadEngine=m.engine", f"--device={device}")


@pytest.mark.devices("reference", "cpu", "gpu")
def test_example_with_its_cpu_entry(ingot, build_dir, device):
    check_example(ingot, build_dir / "examples/threshold_plugin.so", device)


@pytest.mark.devices("gpu")
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_example_with_its_cuda_entry(ingot, device):
    command = ["nvcc", "-x", "cu", "-arch=native", "-shared", "-Xcompiler", "-fPIC", f"-I{ROOT}/include"]
    subprocess.run([*command, ROOT / "examples/threshold_plugin.c", "-o", "gpu.so"], cwd=ingot.folder, check=True)
    check_example(ingot, "gpu.so", device)


def save_reverse(ingot, mode):
    g = Graph()
    x = g.Cast(g.input(np.float32([1, 2, 3])), to=TensorProto.UINT8)
    reversed_input = g.Reverse(None, x, outputs=2, domain="any", name="odd", mode=mode, factors=[1, 10])
    reversed_constant, _ = g.Reverse(None, np.uint8([4, 5]), outputs=2, domain="any", mode=mode, factors=[1, 1])
    ingot.save(g.output(*reversed_input, reversed_constant))


@pytest.mark.devices("cpu", "gpu")
def test_attributes_workspace_and_several_outputs(ingot, device):
    compile_library(ingot.folder, REVERSE, "-DABI=INGOT_PLUGIN_ABI")
    flags = [MODEL, "--plugins=plugin.so", "--loadInputs=inputs", f"--device={device}"]
    save_reverse(ingot, "plain")
    assert [each.tolist() for each in ingot.outputs(*flags)] == [[3, 2, 1], 30, [5, 4]]
    save_reverse(ingot, "fail")
    assert "node 'odd' (Reverse): its plugin failed: out of ink" in ingot.fails(*flags)
    save_reverse(ingot, "untyped")
    assert "gives output 1 no valid type" in ingot.fails(*flags)


def test_libraries_that_cannot_be_used(ingot, build_dir):
    g = Graph()
    ingot.save(g.output(g.SoftThreshold(g.input(random(2)), domain="example")))
    assert "'amount' must be one float" in ingot.fails(MODEL, f"--plugins={build_dir}/examples/threshold_plugin.so")
    assert "cannot load the plugin 'absent.so'" in ingot.fails(MODEL, "--plugins=absent.so")
    compile_library(ingot.folder, REVERSE, "-DABI=0")
    assert "compile it against this release" in ingot.fails(MODEL, "--plugins=plugin.so")
    compile_library(ingot.folder, "int getPluginCreators(void) { return 0; }")
    g = Graph()
    ingot.save(g.output(g.Relu(g.input(random(2)))))
    assert "is not a plugin of Ingot's" in ingot.once(MODEL, "--plugins=plugin.so")
