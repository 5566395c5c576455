"""Reading ONNX files: every way to store a tensor, functions, the order of nodes, and files that are not models."""

import os
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ingotrt
from graphs import Graph, assert_close, check, field, random

X = {"x": np.array([1, -2], np.float32)}


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20, "local": 1]>\n' + text)


def load(source):
    return ingotrt.build(source, device="reference")


def as_float(g, name):
    g.output(g.Cast(name, to=TensorProto.FLOAT), name="y")
    return load(g.model()).run({})["y"]


NUMBER_TYPES = sorted(set(TensorProto.DataType.keys()) - {"UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128"})


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("type_name", NUMBER_TYPES)
def test_every_type_in_either_form(type_name, raw):
    code = TensorProto.DataType.Value(type_name)
    values = np.array([1, -2, 1, -1, -2] if type_name.startswith("INT") else [1, 2, 2, 1, 2])
    values = values.astype(helper.tensor_dtype_to_np_dtype(code))
    g = Graph(opset=28)
    g.initializers.append(numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, [5], values))
    assert_close(as_float(g, "w"), values.astype(np.float32), 0)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constant(indices):
    values = numpy_helper.from_array(np.array([7, 9], np.int32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    g = Graph()
    assert as_float(g, g.Constant(sparse_value=sparse)).tolist() == [[0, 7, 0], [0, 0, 9]]


def test_tensor_with_too_little_data():
    g = Graph()
    g.initializers.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2**40], raw_data=b"1234"))
    with pytest.raises(ingotrt.InvalidModelError, match="'w' holds 4 bytes"):
        as_float(g, "w")


def save_with_external_data(folder, location, **fields):
    g = Graph()
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **fields}.items():
        weight.external_data.add(key=key, value=str(value))
    g.initializers.append(weight)
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(g.output(g.Neg("w"), name="y").model().SerializeToString())
    return folder / "m.onnx"


def test_external_data_at_an_odd_offset(tmp_path):
    (tmp_path / "w.bin").write_bytes(b"pad" + X["x"].tobytes() + b"more")
    assert load(save_with_external_data(tmp_path, "w.bin", offset=3)).run({})["y"].tolist() == [-1, 2]


def test_external_data_in_a_cache_of_links(tmp_path):
    model = save_with_external_data(tmp_path / "blobs", "w.bin")
    (tmp_path / "blobs/0a1b").write_bytes(X["x"].tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to(model)
    (tmp_path / "snapshot/w.bin").symlink_to("../blobs/0a1b")
    assert load(tmp_path / "snapshot/m.onnx").run({})["y"].tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("location", "fields", "message"),
    [
        ("../model-private/w.bin", {}, "outside the model's folder"),
        ("{root}/model-private/w.bin", {}, "outside the model's folder"),
        ("../model-private/absent.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
        ("absent.bin", {}, "cannot read .*absent.bin"),
        ("pipe", {}, "not a regular file"),
        ("w.bin", {"offset": 4}, "has 8 bytes, but tensor 'w' needs 8 at offset 4"),
        ("w.bin", {"offset": -1}, "'-1' as the offset"),
        ("w.bin", {"length": 4}, "holds 4 bytes"),
    ],
)
def test_bad_external_data(tmp_path, location, fields, message):
    model = save_with_external_data(tmp_path / "model", location.format(root=tmp_path), **fields)
    (tmp_path / "model-private").mkdir()
    for folder in ("model", "model-private"):
        (tmp_path / folder / "w.bin").write_bytes(X["x"].tobytes())
    (tmp_path / "model/link.bin").symlink_to("../model-private/w.bin")
    os.mkfifo(tmp_path / "model/pipe")
    with pytest.raises(ingotrt.Error, match=message):
        load(model)


FUNCTIONS = """
    g (float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d) {
        a = local.Twice <slope = 0.5> (x)
        b = local.Twice (x)
        c, d = local.Choose <slope = 3.0> (x)
    }
    <domain: "local", opset_import: ["": 13]>
    Leak <alpha: float = 0.25> (x, low) => (y) {
        t = LeakyRelu <alpha: float = @alpha> (x)
        y = Clip (t, low)
    }
    <domain: "local", opset_import: ["": 20, "local": 1]>
    Twice <slope> (x) => (y) {
        t = local.Leak <alpha: float = @slope> (x)
        y = local.Leak <alpha: float = @slope> (t)
    }
    <domain: "local", opset_import: ["": 20, "local": 1]>
    Choose <slope> (t) => (y, t) {
        yes = Constant <value = bool {1}> ()
        y = If (yes) <
            then_branch = then () => (u) { u = local.Twice <slope: float = @slope> (t) },
            else_branch = else () => (u) { u = Neg (t) }
        >
    }
"""


def test_functions_forward_attributes_and_keep_names_apart():
    outputs = load(parse(FUNCTIONS)).run(X)
    assert [value[1] for value in outputs.values()] == [-0.5, -0.125, -18, -2]


def test_nodes_in_any_order():
    g = Graph()
    x = g.input(random(3))
    captured = g.Exp(g.Neg(x))
    branches = {name: g.subgraph() for name in ("then_branch", "else_branch")}
    for branch in branches.values():
        branch.output(branch.Add(captured, x))
    g.output(g.If(g.input(np.array(True)), **branches))
    g.nodes.reverse()
    check(g, "reference")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add (x, t) t = Neg (y)", "depends on its own output"),
        ("y = Add (x, ghost)", "reads 'ghost', which nothing defines"),
        ("y = Neg (x) y = Abs (x)", "makes 'y', which is already defined"),
        ("t = Neg (x)", "nothing defines 'y'"),
    ],
)
def test_broken_graph(body, message):
    with pytest.raises(ingotrt.InvalidModelError, match=message):
        load(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_function_that_calls_itself():
    text = 'g (float[2] x) => (y) { y = local.F (x) } <domain: "local", opset_import: ["local": 1]> F (x) => (y) '
    with pytest.raises(ingotrt.LimitError, match="calls itself"):
        load(parse(text + "{ y = local.F (x) }"))


def test_functions_that_double_at_each_level_are_refused():
    header = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    levels = [f"{header} F{i} (x) => (y) {{ t = local.F{i + 1} (x) y = local.F{i + 1} (t) }}" for i in range(40)]
    with pytest.raises(ingotrt.LimitError, match="more than 1000000 nodes"):
        load(parse("g (float[2] x) => (y) { y = local.F0 (x) }" + "\n".join(levels)))


def test_deep_nesting_is_refused():
    graph = kind = b""
    for _ in range(1000):
        graph = field(1, field(5, field(6, graph)))
        kind = field(4, field(1, kind))
    for content in (graph, field(11, field(2, kind))):
        with pytest.raises(ingotrt.LimitError, match="nested more than 64"):
            load(field(7, content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"PK\x03\x04\x00\x00archive/data.pkl", "PyTorch checkpoint"),
        (pickle.dumps({"weight": 1}, protocol=2), "PyTorch checkpoint"),
        (b'\x10\0\0\0\0\0\0\0{"w":{"dtype":1}}', "safetensors"),
        (b"ftrt\0\0\0\0", "TensorRT plan"),
        (b"<!DOCTYPE html><html>", "web page"),
    ],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ingotrt.InvalidModelError, match=message):
        load(tmp_path / "m.onnx")


def test_an_engine_is_not_a_model(tmp_path):
    load(parse(FUNCTIONS)).save(tmp_path / "m.onnx")
    with pytest.raises(ingotrt.InvalidModelError, match="Ingot engine"):
        load(tmp_path / "m.onnx")


def test_every_truncation_is_reported():
    g = Graph()
    whole = g.output(g.Add(g.input(random(3)), random(3))).model().SerializeToString()
    for size in range(1, len(whole)):
        with pytest.raises(ingotrt.InvalidModelError, match="truncated"):
            load(whole[:size])
