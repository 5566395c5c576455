"""INT8 on the CPU: every program runs the same Q/DQ file, which ONNX Runtime's static quantiser makes."""

import logging
from pathlib import Path

from .reference import Samples
from .workloads import Arrays, Case


def quantize_on(source: Path, samples: list[Arrays], path: Path) -> None:
    """Unsigned activations, and signed weights with a scale for each channel: what suits x86 processors best."""
    import onnx
    from onnxruntime import quantization

    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # which brought scales for each channel
        model = onnx.version_converter.convert_version(model, 13)
    is_transformer = any(node.op_type == "Softmax" for node in model.graph.node[:-1])
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model,
        path,
        Samples(samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["MatMul", "Gemm", "Conv"] if is_transformer else None,
    )


def quantize(case: Case, path: Path) -> None:
    quantize_on(case.model, [{name: x[:1] for name, x in case.inputs.items()}], path)
