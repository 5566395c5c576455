"""Ingot as an ``onnx.backend``, for ONNX's own test runner and for tools that take any backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx.backend import base

from ._build import build, describe_device
from ._engine import Engine
from ._errors import Error


def _device_name(device: str) -> str:
    """ONNX says "CPU", "CUDA" or "CUDA:1". Ingot's own names pass through."""
    return device.lower()


class IngotRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. The outputs can be indexed by position or name."""
        outputs = self.engine.run(inputs if isinstance(inputs, dict | list | tuple) else [inputs], **kwargs)
        names = [tensor.name for tensor in self.engine.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))


class IngotBackend(base.Backend):
    """Keyword arguments go to :func:`ingotrt.build`. TF32 is off unless asked for, as ONNX's tolerances need."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> IngotRep:
        return IngotRep(build(model, device=_device_name(device), **{"tf32": False, **kwargs}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        del outputs_info  # types and shapes follow from the inputs
        names = [name for name in node.input if name]
        feeds = inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=True))
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            return describe_device(_device_name(device)).can_run
        except Error:
            return False


is_compatible = IngotBackend.is_compatible
prepare = IngotBackend.prepare
run_model = IngotBackend.run_model
run_node = IngotBackend.run_node
supports_device = IngotBackend.supports_device
