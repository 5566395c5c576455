"""If, Loop, Scan, sequences, optionals and strings: what is decided at build time, and what is left to the run."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ingotrt
from graphs import Graph, assert_close, build, check, expected, random

pytestmark = pytest.mark.devices("reference", "cpu", "gpu")


def loop_body(g, *states):
    """A body's graph, with its turn, its condition and an input like each of `states` that may be any size."""
    body = g.subgraph()
    return body, body.input(np.int64(0)), body.input(True), *(body.input(s, dims=[None] * s.ndim) for s in states)


def test_if_on_data_takes_each_branch_in_turn(device):
    g = Graph()
    x = g.input(random(3, 4), name="x", dims=["n", 4])
    positive = g.Greater(g.ReduceSum(x, keepdims=0), 0.0)
    weight = g.Transpose(random(5, 4))
    then, otherwise = g.branch(lambda b: b.MatMul(x, weight)), g.branch(lambda b: b.Neg(x))
    g.output(g.Relu(g.If(positive, then_branch=then, else_branch=otherwise)))
    check(g, device, *({"x": random(n, 4) + shift} for n, shift in [(3, 5), (3, -5), (1, 5), (7, -5), (0, 5), (3, 5)]))


def test_if_on_a_fixed_shape_is_gone_at_build_time(device):
    g = Graph()
    x = g.input(random(1, 4))
    is_one = g.Equal(g.Gather(g.Shape(x), 0), 1)
    then, otherwise = g.branch(lambda b: b.Squeeze(x, [0])), g.branch(lambda b: b.Identity(x))
    g.output(g.Exp(g.If(is_one, then_branch=then, else_branch=otherwise)))
    assert check(g, device).outputs[0].shape == (4,)


def test_a_branch_that_is_not_taken_may_be_wrong_for_the_shapes(device):
    g = Graph()
    x = g.input(random(2, 4), name="x", dims=["n", 4])
    is_one = g.Equal(g.Gather(g.Shape(x), 0), 1)
    then, otherwise = g.branch(lambda b: b.Reshape(x, [4])), g.branch(lambda b: b.Reshape(x, [-1]))
    g.output(g.If(is_one, then_branch=then, else_branch=otherwise))
    check(g, device, *({"x": random(n, 4)} for n in (2, 1, 5, 1)))


@pytest.mark.parametrize("turns", [1, 5, 40])
def test_counted_loop_with_a_state_and_stacked_rows(device, turns):
    g = Graph()
    start, table = random(2, 3), g.input(random(turns, 3))
    body, turn, going, state = loop_body(g, start)
    following = body.Tanh(body.Add(body.MatMul(state, random(3, 3)), body.Gather(table, turn)))
    body.output(body.Identity(going), following, body.Mul(following, body.Cast(turn, to=TensorProto.FLOAT)))
    g.output(*g.Loop(turns, True, g.input(start), body=body, outputs=2))
    check(g, device, tolerance=1e-4)


def test_loop_ends_on_its_condition_and_its_state_grows(device):
    g = Graph()
    start = np.ones(1, np.float32)
    limit = g.input(10.0, name="limit")
    body, _, _, state = loop_body(g, start)
    longer = body.Concat(state, body.ReduceSum(state), axis=0)
    body.output(body.Less(body.ReduceSum(longer, keepdims=0), limit), longer)
    g.output(g.Loop(None, True, start, body=body))
    check(g, device, *({"limit": np.array(limit, np.float32)} for limit in (10, 1, 1e6, 10)))


def test_loop_of_no_turns_gives_its_first_state_and_no_rows(device):
    g = Graph()
    start = random(3)
    body, _, going, state = loop_body(g, start)
    body.output(body.Identity(going), body.Neg(state))
    body.outputs.append(helper.make_tensor_value_info(body.Abs(state), TensorProto.FLOAT, [3]))
    g.output(*g.Loop(g.input(0, name="turns"), True, start, body=body, outputs=2))
    check(g, device, *({"turns": np.array(turns)} for turns in (0, 2, 0)))


def test_a_counter_that_overflows_wraps(device):
    g = Graph()
    body, _, going, state = loop_body(g, np.array(3))
    body.output(body.Identity(going), body.Add(body.Mul(state, body.Mul(state, state)), 1))
    g.output(g.Loop(g.input(9), True, 3, body=body))
    check(g, device)


def test_nested_loops_slice_by_their_counters(device):
    g = Graph()
    x = g.input(random(6, 2), name="x", dims=["n", 2])
    total = np.zeros(2, np.float32)
    outer, i, outer_going, outer_sum = loop_body(g, total)
    inner, j, inner_going, inner_sum = loop_body(g, total)
    rows = inner.Slice(x, inner.Unsqueeze(j, [0]), inner.Unsqueeze(i, [0]), [0])
    inner.output(inner.Identity(inner_going), inner.Add(inner_sum, inner.ReduceSum(rows, [0], keepdims=0)))
    outer.output(outer.Identity(outer_going), outer.Loop(i, True, outer_sum, body=inner))
    g.output(g.Loop(g.Gather(g.Shape(x), 0), True, total, body=outer))
    check(g, device, g.feeds, {"x": random(9, 2)})


@pytest.mark.parametrize("length", [4, "t"])
def test_scan_along_other_axes_and_backwards(device, length):
    g = Graph()
    body = g.subgraph()
    state, a, b = (body.input(random(2)) for _ in range(3))
    following = body.Add(body.Mul(state, a), b)
    body.output(following, body.Neg(following))
    inputs = g.input(random(2)), g.input(random(2, 4), dims=[2, length]), g.input(random(4, 2), dims=[length, 2])
    axes = {"scan_input_axes": [-1, 0], "scan_output_axes": [1]}
    directions = {"scan_input_directions": [0, 1], "scan_output_directions": [1]}
    g.output(*g.Scan(*inputs, body=body, num_scan_inputs=2, outputs=2, **axes, **directions))
    check(g, device)


def test_batched_scan_of_opset_8_pads_short_items(device):
    g = Graph(opset=8)
    body = g.subgraph()
    total = body.Add(body.input(random(2)), body.input(random(2)))
    body.output(total, body.Identity(total))
    inputs = g.input([3, 1]), g.input(random(2, 2)), g.input(random(2, 3, 2))
    g.output(*g.Scan(*inputs, body=body, num_scan_inputs=1, outputs=2))
    check(g, device)


def test_axes_that_arrive_with_the_inputs(device):
    g = Graph()
    x = g.input(random(2, 3, 4), name="x", dims=["n", 3, 4])
    g.output(g.Relu(g.ReduceSum(g.Exp(x), g.input([0], name="axes", dims=[None]), keepdims=0)))
    choices = [[0], [1], [2, 0], [0], [-1]]
    check(g, device, *({"x": random(n + 1, 3, 4), "axes": np.array(axes)} for n, axes in enumerate(choices)))


def test_more_variants_than_are_kept(device):
    if device == "gpu":
        pytest.skip("each variant would be compiled for the GPU")
    g = Graph()
    x = g.input(random(2, 2, 2, 2, 2), name="x")
    g.output(g.ReduceMax(x, g.input([0], name="axes", dims=[None]), keepdims=0))
    choices = [[k for k in range(5) if bits >> k & 1] for bits in range(1, 32)]
    check(g, device, *({**g.feeds, "axes": np.array(axes)} for axes in choices * 2))


def test_an_input_of_unknown_rank(device):
    g = Graph()
    g.inputs.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))
    g.output(g.Softmax("x"))
    check(g, device, *({"x": random(*shape)} for shape in [(3,), (2, 5), (4, 5), (1, 2, 3)]))


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (1, 0), (1, 1), (-1, 1)])
def test_a_loop_collects_a_sequence(device, axis, new_axis):
    g = Graph()
    x = g.input(random(2, 3))
    body, turn, going = loop_body(g)
    body.inputs.append(helper.make_tensor_sequence_value_info("so_far", TensorProto.FLOAT, None))
    item = body.Mul(x, body.Cast(turn, to=TensorProto.FLOAT))
    body.output(body.Identity(going), body.SequenceInsert("so_far", item))
    items = g.Loop(g.input(50), True, g.SequenceEmpty(), body=body)
    g.output(g.ConcatFromSequence(items, axis=axis, new_axis=new_axis), g.SequenceLength(items))
    check(g, device)


@pytest.mark.parametrize("at_run_time", [False, True])
def test_edits_leave_the_sequence_that_they_start_from(device, at_run_time):
    g = Graph()
    parts = g.SplitToSequence(g.input(random(7, 2)), np.array(2))
    position = g.input(-3) if at_run_time else g.constant(-3)
    shorter = g.SequenceErase(parts, position)
    one, other = (g.SequenceInsert(shorter, g.input(random(1, 2))) for _ in range(2))
    g.output(parts, one, other, g.SequenceInsert(one, random(3, 2), position), g.SequenceAt(one, position))
    check(g, device)


def test_a_position_out_of_range_names_the_node_and_later_runs_work(device):
    g = Graph()
    x = random(2)
    g.output(g.SequenceAt(g.SequenceConstruct(g.input(x, name="x")), g.input(0, name="at"), name="pick"))
    engine = build(g, device)
    with pytest.raises(ingotrt.Error, match=r"'pick'.*position 1 is out of range for a sequence of 1"):
        engine.run({"x": x, "at": np.array(1)})
    assert_close(engine.run(g.feeds), expected(g, g.feeds))


def test_sequence_map_over_an_input_sequence(device):
    g = Graph()
    g.inputs.append(helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, [None]))
    body = g.subgraph()
    total = body.Add(body.input(random(1), dims=[None]), body.input(random(1)))
    body.outputs.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, [None]))
    g.output(g.SequenceMap("items", g.input(random(1)), body=body))
    check(g, device, *({**g.feeds, "items": [random(n + 1) for n in range(count)]} for count in (3, 1, 5)))


def test_an_optional_input(device):
    g = Graph()
    element = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    g.inputs.append(helper.make_value_info("maybe", helper.make_optional_type_proto(element)))
    then = g.branch(lambda b: b.Neg(b.OptionalGetElement("maybe")))
    otherwise = g.branch(lambda b: b.Constant(value=np.zeros(2, np.float32)))
    g.output(g.If(g.OptionalHasElement("maybe"), then_branch=then, else_branch=otherwise))
    check(g, device, {"maybe": random(2)}, {"maybe": None}, {"maybe": random(2)})


def test_strings_pass_through_tensor_operators(device):
    g = Graph()
    words = g.input(["Straße", "", "ÉCOLE", "a b"], name="words", dims=["n"])
    picked = g.Where(g.Equal(words, [""]), ["none"], g.StringConcat(words, ["!"]))
    g.output(g.Gather(picked, [1, 0]), g.RegexFullMatch(words, pattern=r"\w \w|É.*"), *g.StringSplit(picked, outputs=2))
    check(g, device, g.feeds, {"words": np.array(["x", "y z  w"], object)})


def test_case_changes_beyond_ascii(device):
    g = Graph()
    g.output(g.StringNormalizer(g.input(["École", "ДОМ", "Stop"]), case_change_action="LOWER", stopwords=["дом"]))
    assert next(iter(build(g, device).run(g.feeds).values())).tolist() == ["école", "stop"]


def test_casts_to_and_from_strings_keep_every_digit(device):
    g = Graph()
    values = [np.array([0.1, -np.inf, np.nan, 1e-30, 16777215], np.float32), np.array([2**62 + 1, -7])]
    for value in values:
        text = g.Cast(g.input(value), to=TensorProto.STRING)
        g.output(text, g.CastLike(text, value))
    floats_text, floats, integers_text, integers = build(g, device).run(g.feeds).values()
    assert floats_text.tolist() == ["0.1", "-INF", "NaN", "1e-30", "16777215"]
    assert integers_text.tolist() == [str(2**62 + 1), "-7"]
    np.testing.assert_array_equal(floats, values[0])
    np.testing.assert_array_equal(integers, values[1])


def test_text_that_is_no_number_is_refused(device):
    g = Graph()
    g.output(g.Cast(g.input(["1.5", "12 apples"]), to=TensorProto.FLOAT))
    with pytest.raises(ingotrt.Error, match="'12 apples' is not a number"):
        build(g, device).run(g.feeds)


def test_random_numbers_differ_between_runs_and_turns(device):
    g = Graph()
    body, _, going = loop_body(g)
    body.output(body.Identity(going), body.RandomUniform(shape=[8]))
    g.output(g.Loop(g.input(3), True, body=body))
    engine = build(g, device)
    rows = np.concatenate([*engine.run(g.feeds).values(), *engine.run(g.feeds).values()])
    assert len({row.tobytes() for row in rows}) == 6


def test_a_later_stage_reads_a_size_before_it_meets_another_input(device):
    g = Graph()
    x, y = g.input(random(5), name="x", dims=["n"]), g.input(random(3), name="y", dims=["m"])
    then, otherwise = g.branch(lambda b: b.Neg(x)), g.branch(lambda b: b.Abs(x))
    picked = g.If(g.input(True, name="flip"), then_branch=then, else_branch=otherwise)
    positives = g.Compress(picked, g.Greater(picked, 0.0))
    g.output(g.Exp(y), g.Concat(positives, y, axis=0))
    check(g, device, g.feeds, {"x": random(9), "y": random(1), "flip": np.array(False)})


def wrong_branches(g, x):
    both = g.subgraph()
    both.output(both.Neg(x), both.Abs(x))
    return g.If(True, then_branch=both, else_branch=g.branch(lambda b: b.Neg(x)))


def wrong_loop(g, x):
    body, _, going = loop_body(g)
    return g.Loop(2, True, x, body=body.output(going, body.Neg(x)))


def rows_that_grow(g, x):
    body, _, going, state = loop_body(g, random(2))
    body.output(going, body.Concat(state, x, axis=0), body.Neg(state))
    return g.Loop(g.input(2), True, x, body=body, outputs=2)[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (wrong_branches, "1 outputs, but its then_branch has 2"),
        (wrong_loop, "its body has 2 inputs, but is given 3"),
        (rows_that_grow, r"cannot join float32\[2\] and float32\[4\]"),
        (lambda g, x: g.If(x), "needs a graph as its 'then_branch'"),
        (lambda g, x: g.Scan(x, num_scan_inputs=2), "'num_scan_inputs' must be from 1"),
        (lambda g, x: g.Relu(g.SequenceConstruct(x)), "must be a tensor, but is a sequence"),
        (lambda g, x: g.SequenceAt(x, 0), "must be a sequence"),
        (lambda g, x: g.SequenceInsert(g.SequenceConstruct(x), [1]), "both float32 and int64"),
        (lambda g, x: g.SplitToSequence(x, x), "'split' must be an int32 or int64"),
        (lambda g, x: g.OptionalGetElement(g.Optional()), "the optional is empty"),
        (lambda g, x: g.StringConcat(x, x), "must hold strings"),
        (lambda g, x: g.RegexFullMatch(["a"], pattern="("), "pattern is not valid"),
        (lambda g, x: g.LSTM(x, x), "takes at least 3"),
    ],
)
@pytest.mark.devices("cpu")
def test_a_wrong_model_is_refused_at_its_node(device, make, message):
    g = Graph()
    g.output(make(g, g.input(random(2))))
    with pytest.raises(ingotrt.Error, match=f"node '.*{message}"):
        build(g, device).run(g.feeds)


@pytest.mark.parametrize("shapes", [([-1, 4], [2, -1]), ([0, -1], [3, 4])], ids=str)
def test_a_shape_from_a_branch_keeps_the_codes_of_reshape(device, shapes):
    g = Graph()
    then, otherwise = (g.branch(lambda b, shape=shape: b.Constant(value=np.array(shape))) for shape in shapes)
    g.output(g.Reshape(g.input(random(2, 6)), g.If(g.input(True, "c"), then_branch=then, else_branch=otherwise)))
    check(g, device, g.feeds, {**g.feeds, "c": np.array(False)})


def test_a_division_stays_exact_for_a_floor_in_a_branch(device):
    g = Graph()
    quotient = g.Div(g.input(np.arange(100, dtype=np.float32) * 41), 41.0)
    then, otherwise = g.branch(lambda b: b.Floor(quotient)), g.branch(lambda b: b.Ceil(quotient))
    check(g.output(g.If(g.input(True), then_branch=then, else_branch=otherwise)), device)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique_strings_are_sorted(device, axis):
    g = Graph()
    words = np.array([["pear", "", "pear"], ["fig", "éclair", "fig"], ["pear", "", "pear"], ["fig", "Fig", "fig"]])
    g.output(*g.Unique(g.input(words), outputs=4, **({} if axis is None else {"axis": axis})))
    found, first, inverse, counts = np.unique(words, True, True, True, axis)
    assert_close(list(build(g, device).run(g.feeds).values()), [found.astype(object), first, inverse.ravel(), counts])


@pytest.mark.parametrize("is_read_as_it_lies", [False, True])
def test_an_image_passes_between_stages(device, is_read_as_it_lies):
    g = Graph()
    x = g.input(random(2, 3, 9, 7), name="x", dims=["n", 3, 9, 7])
    image = g.Relu(g.Conv(x, random(16, 3, 3, 3)))
    is_positive = g.Greater(g.ReduceSum(x, keepdims=0), 0.0)
    then, otherwise = g.branch(lambda b: b.Abs(b.ReduceMax(x))), g.branch(lambda b: b.Neg(b.ReduceMin(x)))
    gain = g.If(is_positive, then_branch=then, else_branch=otherwise)
    g.output(g.Mul(g.Conv(image, random(16, 16, 3, 3), kernel_shape=[3, 3]), gain), g.Add(image, gain))
    if is_read_as_it_lies:
        g.output(g.SequenceAt(g.SequenceConstruct(image, x), g.Cast(is_positive, to=TensorProto.INT64)))
    check(g, device, *({"x": random(n, 3, 9, 7) + shift} for n, shift in [(2, 1), (3, -1)]))
