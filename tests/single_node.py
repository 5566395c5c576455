"""Checks one node at several sizes on one engine. Axes that differ between the sizes are declared dynamic.

A case is a function from a size to `node(...)`. Arrays become inputs of the model; lists, numbers and `fixed(array)`
become initializers.
"""

import ctypes
import dataclasses

import numpy as np

from graphs import Graph, assert_close, build, expected

SIZES = (5, 8, 2)
IMAGE_LIBRARIES = {"jpeg2k": "libopenjp2.so.7", "tiff": "libtiff.so.6", "webp": "libwebp.so.7"}


@dataclasses.dataclass
class Node:
    op_type: str
    inputs: tuple
    attributes: dict
    opset: int
    outputs: int
    tolerance: float
    rule: object


@dataclasses.dataclass
class Fixed:
    value: np.ndarray


def node(op_type, *inputs, opset=21, outputs=1, tolerance=1e-5, rule=None, **attributes):
    """`rule` maps the inputs to a list of outputs. Without one, ONNX Runtime gives them.

    An attribute whose name is taken here can be written with an underscore after it.
    """
    attributes = {name.rstrip("_"): value for name, value in attributes.items()}
    return Node(op_type, inputs, attributes, opset, outputs, tolerance, rule)


def fixed(value, dtype=None):
    return Fixed(np.asarray(value, dtype))


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([low % 97, high % 97, *shape]).integers(low, high, shape).astype(dtype)


def graph_of(*nodes):
    first = nodes[0]
    g = Graph(first.opset)
    symbols = {}
    names = []
    for index, value in enumerate(first.inputs):
        if isinstance(value, np.ndarray):
            extents = zip(*(each.inputs[index].shape for each in nodes), strict=True)
            dims = [e[0] if len(set(e)) == 1 else symbols.setdefault(e, f"d{len(symbols)}") for e in extents]
            names.append(g.input(value, f"x{index}", dims))
        else:
            names.append(value.value if isinstance(value, Fixed) else value)
    return g.output(*getattr(g, first.op_type)(*names, outputs=first.outputs, name="it", **first.attributes))


def feeds_of(each):
    return {f"x{index}": value for index, value in enumerate(each.inputs) if isinstance(value, np.ndarray)}


def check_case(case, device):
    """Then checks the first size again, with every shape fixed."""
    nodes = [case(size) for size in SIZES]
    values = [value.value if isinstance(value, Fixed) else value for value in nodes[0].inputs]
    for group in (nodes, nodes[:1]):
        g = graph_of(*group)
        engine = build(g, device)
        for each in group:
            feeds = feeds_of(each)
            if each.rule:
                want = each.rule(*(feeds.get(f"x{index}", value) for index, value in enumerate(values)))
            else:
                want = expected(g, feeds).values()
            assert_close(list(engine.run(feeds).values()), list(want), each.tolerance)


def name_of(case):
    return case(SIZES[0]).op_type


def can_decode(kind):
    try:
        return bool(ctypes.CDLL(IMAGE_LIBRARIES[kind]))
    except OSError:
        return False
