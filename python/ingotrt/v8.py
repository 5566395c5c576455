"""TensorRT 8.6's API: ``import ingotrt.v8 as trt``.

It adds the binding-index calls. As in TensorRT 8, engines built here take and give int32 where the model has int64; a
value that does not fit is a fault. With K profiles the bindings repeat K times, and names gain " [profile N]".
"""

from . import _trt
from ._trt import *  # noqa: F403
from ._trt.bindings import (  # type: ignore[assignment]
    Builder,
    BuilderFlag,
    IBuilderConfig,
    ICudaEngine,
    IExecutionContext,
    NetworkDefinitionCreationFlag,
    Runtime,
)

ResizeMode = _trt.InterpolationMode
SliceMode = _trt.SampleMode

__version__ = "8.6.1"
__all__ = [
    "Builder",
    "BuilderFlag",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "NetworkDefinitionCreationFlag",
    "ResizeMode",
    "Runtime",
    "SliceMode",
]
__all__ += _trt.__all__
