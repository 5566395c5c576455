"""RNN, GRU and LSTM against ONNX Runtime, both unrolled and as a loop."""

import numpy as np
import pytest

import ingotrt
from graphs import Graph, assert_close, build, check, expected, random

pytestmark = pytest.mark.devices("reference", "cpu", "gpu")

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, WIDTH, HIDDEN = 3, 4, 5


def layer(op_type, steps, *, dynamic=False, lengths=None, full=True, **attributes):
    g = Graph()
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[op_type] * HIDDEN
    states = 2 if op_type == "LSTM" else 1
    x = g.input(random(steps, BATCH, WIDTH), name="x", dims=["t", BATCH, WIDTH] if dynamic else None)
    inputs = [x, random(directions, rows, WIDTH, scale=0.5), random(directions, rows, HIDDEN, scale=0.5)]
    if full:
        inputs += [random(directions, 2 * rows), lengths and g.input(np.array(lengths, np.int32))]
        inputs += [g.input(random(directions, BATCH, HIDDEN)) for _ in range(states)]
        inputs += [random(directions, 3 * HIDDEN)] if op_type == "LSTM" else []
    return g.output(*getattr(g, op_type)(*inputs, hidden_size=HIDDEN, outputs=1 + states, **attributes))


@pytest.mark.parametrize("op_type", GATES)
def test_any_number_of_steps_from_one_engine(device, op_type):
    g = layer(op_type, 4, dynamic=True, full=False, direction="bidirectional")
    check(g, device, *({"x": random(steps, BATCH, WIDTH)} for steps in (4, 1, 9, 16, 29)), tolerance=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("op_type", "direction"), [("RNN", "reverse"), ("GRU", "forward"), ("LSTM", "bidirectional")])
def test_items_of_different_lengths(device, op_type, direction, dynamic):
    check(layer(op_type, 11, dynamic=dynamic, lengths=[11, 1, 8], direction=direction), device, tolerance=1e-4)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.7}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "ScaledTanh", "LeakyRelu"],
                "activation_alpha": [0.9, 0.2],
                "activation_beta": [0.6],
            },
        ),
    ],
)
def test_options(device, op_type, attributes):
    check(layer(op_type, 3, **attributes), device, tolerance=1e-4)


def test_batch_first_is_the_transpose(device):
    x, w, r = random(2, BATCH, WIDTH), random(1, 4 * HIDDEN, WIDTH), random(1, 4 * HIDDEN, HIDDEN)
    results = []
    for layout, given in enumerate([x, x.transpose(1, 0, 2).copy()]):
        g = Graph()
        g.output(*g.LSTM(g.input(given), w, r, layout=layout, outputs=2))
        results.append(list(build(g, device).run(g.feeds).values()))
    assert_close(results[1], [results[0][0].transpose(2, 0, 1, 3), results[0][1].transpose(1, 0, 2)])


def test_no_steps_give_the_first_states(device):
    g = layer("GRU", 0, dynamic=True)
    rows, last = build(g, device).run(g.feeds).values()
    assert rows.shape == (0, 1, BATCH, HIDDEN)
    assert_close(last, list(g.feeds.values())[1])


def test_an_unknown_activation_is_named(device):
    with pytest.raises(ingotrt.Error, match="no activation called 'Swish'"):
        build(layer("RNN", 2, activations=["Swish"]), device)


@pytest.mark.devices("gpu")
def test_an_unrolled_layer_can_be_captured_but_a_loop_or_a_choice_on_data_cannot(device):
    torch = pytest.importorskip("torch")
    g = layer("LSTM", 4, full=False)
    engine, x = build(g, device), torch.zeros(4, BATCH, WIDTH, device="cuda")
    engine.run([x])
    looping, long = build(layer("LSTM", 400, full=False), device), torch.zeros(400, BATCH, WIDTH, device="cuda")
    looping.run([long])
    choosing = Graph()
    choosing.output(choosing.NonZero(choosing.input(g.feeds["x"])))
    chooser = build(choosing, device)
    chooser.run([x])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = engine.run([x])
        with pytest.raises(ingotrt.Error, match="cannot be captured"):
            looping.run([long])
        with pytest.raises(ingotrt.Error, match="cannot be captured"):
            chooser.run([x])
    x.copy_(torch.from_numpy(g.feeds["x"]))
    graph.replay()
    assert_close({name: value.cpu().numpy() for name, value in outputs.items()}, expected(g, g.feeds), 1e-4)
