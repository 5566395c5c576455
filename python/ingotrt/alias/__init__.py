"""Makes ``import tensorrt`` give Ingot, for libraries that import it themselves. Nothing does so unless asked.

In a program, call :func:`install` before the library is imported. For a command, put this in front of it::

    python -m ingotrt.alias polygraphy run model.onnx --trt
"""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path


def install(*, v8: bool = False, force: bool = False) -> None:
    """Puts the alias first on the path of this process, and of those that it starts.

    Args:
        v8: Offer TensorRT 8.6's API instead of TensorRT 10's.
        force: Go ahead even though NVIDIA's TensorRT is installed, and so hide it.
    """
    here = Path(__file__).resolve().parent
    folder = here / ("v8" if v8 else "v10")
    imported = sys.modules.get("tensorrt")
    if imported is not None and imported.__name__ != ("ingotrt.v8" if v8 else "ingotrt"):
        raise ImportError("another 'tensorrt' has been imported already; install the alias before that")
    found = importlib.util.find_spec("tensorrt")
    if found and found.origin and here.parent not in Path(found.origin).resolve().parents and not force:
        raise ImportError(f"TensorRT is installed at {found.origin}; pass force=True, or --force, to hide it")
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
