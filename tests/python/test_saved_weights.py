"""A CPU engine's file holds its packed weights, and a large model stays in that file. No change to it reaches a run."""

import contextlib
import fcntl
import logging
import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import ingotrt
from graphs import Graph, assert_close, expected, random, random_bytes

SAME = [1, 1, 1, 1]


def float_layers(g):
    x = g.input(random(1, 32, 24, 24))
    scale, shift, mean, variance = 1 + random(32, scale=0.1), random(32), random(32), 1 + random(32) ** 2
    x = g.BatchNormalization(g.Conv(x, random(32, 32, 3, 3), pads=SAME), scale, shift, mean, variance)
    x = g.Conv(g.Relu(g.Conv(x, random(128, 32, 1, 1))), random(128, 1, 3, 3), random(128), group=128, pads=SAME)
    rows = g.Transpose(g.Reshape(x, [128, -1]))
    g.output(*(g.MatMul(rows, w) for w in (random(128, 96), random(128, 96) * (random(128, 96) > 1))))


def wild_layers(g):
    taps, matrix = random(32, 32, 3, 3), random(128, 96)
    taps[3, 4, 1, 1] = matrix[5, 6] = np.inf
    g.output(g.Conv(g.input(random(1, 32, 24, 24)), taps, pads=SAME), g.MatMul(g.input(random(64, 128)), matrix))


def byte_layers(g):
    x = g.input(random_bytes(np.uint8, 1, 64, 24, 24))
    for shape, group in ((64, 64, 3, 3), 1), ((64, 1, 3, 3), 64), ((48, 64, 1, 1), 1):
        g.output(g.ConvInteger(x, random_bytes(np.int8, *shape) // 8, np.uint8(3), group=group, pads=SAME))


def coded_layer(g):
    codes = (random_bytes(np.int8, 128, 48) // 16).astype(ml_dtypes.int4)
    g.output(g.MatMul(g.input(random(2, 128)), g.DequantizeLinear(codes, random(4, 48), axis=0, block_size=32)))


def tables(g):
    rows = g.Gather(random(300, 16), g.input(np.arange(0, 300, 7)))
    g.output(g.Where(random(43, 16) > 0, rows, random(43, 16)))


@pytest.fixture
def load(caplog):
    """Gives the engine, and whether the load had to pack any weights."""

    def load(source, **options):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "ingotrt"):
            engine = ingotrt.load(source, **{"device": "cpu", **options})
        return engine, "bytes of weights" in caplog.text

    return load


@pytest.mark.devices("each_cpu")
@pytest.mark.parametrize(
    ("add_layers", "bf16"),
    [(add, False) for add in (float_layers, wild_layers, byte_layers, coded_layer, tables)] + [(float_layers, True)],
)
def test_a_load_packs_nothing_and_gives_the_same_bits(device, load, add_layers, bf16):
    g = Graph(opset=21)
    add_layers(g)
    built = ingotrt.build(g.model(), device=device, bf16=bf16)
    loaded, has_packed = load(built.serialize(), device=device)
    assert not has_packed
    assert_close(loaded.run(g.feeds), built.run(g.feeds), 0)
    assert loaded.serialize() == built.serialize()


@pytest.mark.parametrize("change", [{"device": "portable"}, {"threads": 64}])
def test_weights_are_packed_again_where_the_saved_ones_do_not_suit(load, change):
    g = Graph()
    g.output(g.Conv(g.input(random(1, 64, 14, 14)), random(128, 64, 3, 3), pads=SAME))
    loaded, has_packed = load(ingotrt.build(g.model(), device="cpu", threads=1).serialize(), **change)
    assert has_packed
    assert_close(loaded.run(g.feeds), expected(g, g.feeds))
    assert not load(loaded.serialize(), **change)[1]


def test_constants_that_differ_only_in_how_they_are_made_are_told_apart():
    g = Graph()
    x, w = g.input(random(3, 64)), g.constant(random(64, 64))
    made = [g.Mul(w, 2.0), g.Mul(w, 3.0), g.Add(w, 2.0), g.Sub(2.0, w), g.Sub(w, 2.0), g.Mul(g.Transpose(w), 2.0)]
    made += [g.Concat(*(g.Slice(w, [a], [a + 32], [axis]) for a in (32, 0)), axis=axis) for axis in (0, 1)]
    made += [g.Softmax(w, axis=axis) for axis in (0, 1)]
    g.output(*(g.MatMul(g.Add(x, float(index)), each) for index, each in enumerate(made)))
    engine = ingotrt.load(ingotrt.build(g.model(), device="cpu").serialize(), device="cpu")
    assert_close(engine.run(g.feeds), expected(g, g.feeds))


def test_profiles_share_packed_weights_and_a_stripped_engine_has_none(ingot):
    g = Graph()
    weights = random(512, 512)
    g.output(g.MatMul(g.input(random(2, 512), "x", ["n", 512]), weights))
    ingot.save(g)
    flags = "--onnx=model.onnx", "--device=cpu", "--skipInference", "--saveEngine=engine"
    ingot(*flags, "--profile=0", "--optShapes=x:32x512", "--profile=1", "--optShapes=x:64x512")
    assert 2 < (ingot.folder / "engine").stat().st_size / weights.nbytes < 2.1
    ingot(*flags, "--stripWeights")
    assert (ingot.folder / "engine").stat().st_size < 1024


WIDE = 3000  # a square matrix of this side makes a model too large to be copied as its engine loads


def large_engine(g, folder, external=False):
    onnx.save(g.model(), folder / "model.onnx", save_as_external_data=external, location="model.data")
    ingotrt.build(folder / "model.onnx", device="cpu").save(folder / "engine")
    return folder / "engine"


def flip(path, content):
    """Damages the first copy of these bytes, which is the model's."""
    with path.open("r+b") as file:
        file.seek(file.read().index(content) + len(content) // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 0x55]))


@pytest.mark.parametrize("external", [False, True])
def test_a_large_models_weights_are_read_and_checked_only_when_they_are_needed(tmp_path, external):
    g = Graph()
    weights = random(WIDE, WIDE)
    g.output(g.MatMul(g.input(random(1, WIDE)), g.Mul(weights, random(WIDE)), name="the_product"))
    path = large_engine(g, tmp_path, external)
    engine = ingotrt.load(path, device="cpu")
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(ingotrt.Engine.serialize, [engine] * 2)) == {path.read_bytes()}

    flip(path, weights[7].tobytes())
    engine = ingotrt.load(path, device="cpu")
    assert_close(engine.run(g.feeds), expected(g, g.feeds))
    for needs_them in engine.serialize, lambda: ingotrt.load(path, device="portable"):
        with pytest.raises(ingotrt.DamagedError, match="fails its checksum"):
            needs_them()
    flip(path, b"the_product")
    with pytest.raises(ingotrt.DamagedError, match="fails its checksum"):
        ingotrt.load(path, device="cpu")


def later_stage(g, x):
    """The axes are known only during a run, which then compiles the second product."""
    y = g.Unsqueeze(g.MatMul(x, random(WIDE, WIDE)), g.input(np.array([0]), "other"))
    g.output(g.MatMul(y, g.Transpose(g.Constant(value=random(8, WIDE)))), g.MatMul(y, random(WIDE, 8)))
    return np.array([1])


def broken_assumption(g, x):
    """The build takes the two numbers of rows to be equal."""
    g.output(g.MatMul(g.Add(x, g.input(random(2, WIDE), "other", ["m", WIDE])), g.Mul(random(WIDE, WIDE), 2.0)))
    return random(1, WIDE)


def grants_leases(path):
    with path.open("rb") as file, contextlib.suppress(OSError):
        return fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK) == 0
    return False


@pytest.mark.parametrize("loaded_on", ["cpu", "portable"])
@pytest.mark.parametrize(("add_layers", "needs_lease"), [(later_stage, False), (broken_assumption, True)])
def test_a_run_compiles_what_it_needs_after_the_file_is_overwritten(tmp_path, add_layers, needs_lease, loaded_on):
    g = Graph()
    other = add_layers(g, g.input(random(2, WIDE), "x", ["n", WIDE]))
    path = large_engine(g, tmp_path)
    if needs_lease and not grants_leases(path):
        pytest.skip("this file system grants no leases")
    with path.open("rb" if needs_lease else "ab"):  # a file that is open for writing cannot be leased
        engine = ingotrt.load(path, device=loaded_on)
    path.write_bytes(b"something else")
    for feeds in g.feeds, {**g.feeds, "other": other}:
        assert_close(engine.run(feeds), expected(g, feeds))


def test_without_a_lease_weights_that_were_overwritten_are_never_used(tmp_path):
    g = Graph()
    broken_assumption(g, g.input(random(2, WIDE), "x", ["n", WIDE]))
    path = large_engine(g, tmp_path)
    with path.open("r+b") as file:
        engine = ingotrt.load(path, device="cpu")
        file.truncate(0)
    with pytest.raises(ingotrt.FileError, match="was rewritten"):
        engine.run({"x": random(100, WIDE), "other": random(1, WIDE)})
    assert_close(engine.run(g.feeds), expected(g, g.feeds))


def test_external_data_may_be_shared_with_a_tensor_of_another_type(tmp_path):
    g = Graph()
    x, weights = g.input(random(1, WIDE)), random(WIDE, WIDE)
    mask, row = g.constant(np.zeros(WIDE, bool), "mask"), g.constant(np.zeros(1, np.float32), "first")
    g.output(g.Where(mask, g.MatMul(x, g.constant(weights, "weights")), row))
    model = g.model()
    weights.view(np.uint8)[0, :WIDE] = np.arange(WIDE) % 3 == 0
    weights.tofile(tmp_path / "model.data")
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, "model.data", 0, len(tensor.raw_data))
        tensor.ClearField("raw_data")
    onnx.save(model, tmp_path / "model.onnx")
    built = ingotrt.build(tmp_path / "model.onnx", device="cpu")
    built.save(tmp_path / "engine")
    (got,) = ingotrt.load(tmp_path / "engine", device="cpu").run(g.feeds).values()
    assert_close(got, np.where(np.arange(WIDE) % 3 == 0, g.feeds[x] @ weights, weights[0, 0]))
