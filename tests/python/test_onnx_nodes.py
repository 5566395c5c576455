"""Runs the node tests of the installed onnx package through ingotrt.backend, at their own tolerances."""

import copy
import itertools
import re
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from packaging.version import Version

import ingotrt.backend
from single_node import IMAGE_LIBRARIES, can_decode

LEFT_OUT_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}

# Patterns of names, each with the reason why those tests fail.
KNOWN_FAILURES = {
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "expects the numbers of NumPy's random generator",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts the overhang of ceil_mode as padding, unlike the other tests and ONNX Runtime"
    ),
    r"test_dft_inverse(_opset19)?": "expects NumPy's rounding error of 2e-7 where the exact result is 0",
    r"test_image_decoder_decode_jpeg_.*": "expects libjpeg's exact pixels; stb_image differs by up to 2 levels",
}
KNOWN_FAILURES |= {
    f"test_image_decoder_decode_{kind}_rgb": "its library is not installed"
    for kind in IMAGE_LIBRARIES
    if not can_decode(kind)
}
ON_GPU = {
    r"test_attention_4d(_causal)?_fp16.*": "two steps of float16 from an expectation that is rounded at each stage"
}

# These expectations have changed from release to release. Ingot agrees with the newer ones.
OUTDATED = {}
if Version(onnx.__version__) < Version("1.24"):
    OUTDATED["test_maxunpool_export_with_output_shape"] = "takes indices to be within the unpadded output"
    OUTDATED["test_resize_downsample_scales_(linear|cubic)_align_corners"] = "aligns to a fractional output size"
with np.errstate(invalid="ignore"):
    if np.array([9], np.float32).astype(ml_dtypes.int4) != 0:
        OUTDATED["test_cast(like)?_FLOAT(16)?_to_U?INT[24].*"] = "out of range is undefined, and this ml_dtypes wraps"


def collect():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    return [case for case in cases if not LEFT_OUT_DOMAINS & {node.domain for node in case.model.graph.node}]


def reason_to_fail(case, device="cpu"):
    known = KNOWN_FAILURES | OUTDATED | (ON_GPU if device == "gpu" else {})
    return next((reason for pattern, reason in known.items() if re.fullmatch(pattern, case.name)), None)


def as_value(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def as_given(model, inputs):
    return model, inputs


def with_dynamic_shapes(model, inputs):
    model = copy.deepcopy(model)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model, inputs


def with_constant_inputs(model, inputs):
    if not all(value.type.HasField("tensor_type") for value in model.graph.input):
        return model, inputs
    model = copy.deepcopy(model)
    for value, data in zip(model.graph.input, inputs, strict=False):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), value.name))
    del model.graph.input[:]
    return model, []


def run_case(case, device, form=as_given):
    for given, expected in case.data_sets:
        model, inputs = form(case.model, [as_value(item) for item in given])
        outputs = ingotrt.backend.prepare(model, device, optimization_level=0).run(inputs)
        for got, want in zip(outputs, expected, strict=True):
            # The runner takes the items of a sequence for lists of outputs, which fails on scalars.
            items = (want, got) if isinstance(want, list) else ([as_value(want)], [got])
            Runner.assert_similar_outputs(*items, case.rtol, case.atol)


CASES = collect()


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, device, request):
    if reason := reason_to_fail(case, device):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
    run_case(case, device)


@pytest.mark.parametrize(
    ("form", "left_out"), [(with_dynamic_shapes, ".*fp16_expanded"), (with_constant_inputs, ".*_expanded.*")]
)
def test_nodes_in_other_forms(form, left_out):
    """Those left out spell an operator in steps that, if each is rounded, miss the result expected of the whole."""
    failures = {}
    for case in itertools.filterfalse(reason_to_fail, CASES):
        if re.fullmatch(left_out, case.name):
            continue
        try:
            run_case(case, "cpu", form)
        except (AssertionError, ingotrt.Error) as error:
            failures[case.name] = str(error)
    assert failures == {}


@pytest.mark.skipif(bool(OUTDATED), reason="the installed onnx or ml_dtypes has outdated expectations")
def test_known_failures_are_under_one_percent():
    assert sum(reason_to_fail(case) is not None for case in CASES) <= len(CASES) / 100
