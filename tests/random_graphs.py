"""Makes seeded random ONNX graphs that mix views, broadcasts, reductions, contractions and concats.

A graph is valid for several sets of inputs at once, so each extent is a tuple with one size for each run. Every
operator is continuous and keeps values near 1, so results may differ from another runtime's only by rounding.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from graphs import Graph

RUNS = 3
MAX_ELEMENTS = 60_000
MAX_RANK = 6
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 24, 33)
ONE = (1,) * RUNS


def fixed(size):
    return (size,) * RUNS


def is_fixed(extent):
    return len(set(extent)) == 1


def product(extents):
    return tuple(math.prod(extent[run] for extent in extents) for run in range(RUNS))


@dataclass
class Tensor:
    name: str
    shape: list

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    """`graph` is the model, and `runs` are its sets of inputs. With `with_empty`, the second has an empty axis."""

    def __init__(self, seed, with_empty=False):
        self.with_empty = with_empty
        self.pick = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.graph = Graph()
        self.runs = [{} for _ in range(RUNS)]
        self.tensors = [self.first_input()]
        used = set()
        steps, weights = zip(*STEPS.items(), strict=True)
        for _ in range(self.pick.randint(3, 24)):
            x = self.tensors[-1] if self.pick.random() < 0.75 else self.pick.choice(self.tensors)
            node_count = len(self.graph.nodes)
            y = self.pick.choices(steps, weights)[0](self, x)
            if y and y.rank <= MAX_RANK and max(product(y.shape)) <= MAX_ELEMENTS:
                used.add(x.name)
                self.tensors.append(y)
            else:
                del self.graph.nodes[node_count:]
        for tensor in self.tensors:
            if tensor.name not in used or self.pick.random() < 0.05:
                self.graph.output(self.graph.Identity(tensor.name))

    def first_input(self):
        is_dynamic = self.pick.random() < 0.5
        shape = [fixed(self.pick.choice(SIZES)) for _ in range(self.pick.choice((2, 3, 3, 4, 4, 4)))]
        for axis in range(len(shape)):
            if is_dynamic and self.pick.random() < 0.4:
                shape[axis] = tuple(self.pick.sample(SIZES[:10], RUNS))
        if self.with_empty:
            shape[self.pick.randrange(len(shape))] = (self.pick.choice(SIZES), 0, self.pick.choice(SIZES))
        return self.input(shape) if max(product(shape)) <= MAX_ELEMENTS // 4 else self.first_input()

    def input(self, shape, make=None):
        values = [(make or self.normal)(*(extent[run] for extent in shape)) for run in range(RUNS)]
        dims = [extent[0] if is_fixed(extent) else "n" + "_".join(map(str, extent)) for extent in shape]
        name = self.graph.input(values[0], dims=dims)
        for feeds, value in zip(self.runs, values, strict=True):
            feeds[name] = value
        return Tensor(name, list(shape))

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self.numbers.standard_normal(shape), dtype=np.float32)

    def coins(self, *shape):
        return np.asarray(self.numbers.random(shape) < 0.6)

    def operand(self, shape):
        """A tensor of this shape: one that the graph already has, an input or a constant."""
        known = [tensor for tensor in self.tensors if tensor.shape == shape]
        if known and self.pick.random() < 0.8:
            return self.pick.choice(known)
        if all(map(is_fixed, shape)) and self.pick.random() < 0.6:
            return Tensor(self.graph.constant(self.normal(*(extent[0] for extent in shape))), shape)
        return self.input(shape)

    def thinned(self, shape):
        """A shape that broadcasts to this one."""
        return [extent if self.pick.random() < 0.5 else ONE for extent in shape][self.pick.randint(0, len(shape)) :]

    def axis(self, x):
        return self.pick.randrange(x.rank)

    def extent(self, x, first, end):
        """The product of some of a tensor's extents, worked out in the graph."""
        size = product(x.shape[first:end])
        if all(map(is_fixed, x.shape[first:end])):
            return [size[0]]
        return self.graph.ReduceProd(self.graph.Shape(x.name, start=first, end=end))

    def reshaped(self, x, first, end, extents, sizes):
        """Replaces axes first..end-1."""
        before = [self.extent(x, k, k + 1) for k in range(first)]
        after = [self.extent(x, k, k + 1) for k in range(end, x.rank)]
        target = self.graph.Concat(*before, *sizes, *after, axis=0)
        return Tensor(self.graph.Reshape(x.name, target, allowzero=1), [*x.shape[:first], *extents, *x.shape[end:]])

    def permuted(self, x, perm):
        return Tensor(self.graph.Transpose(x.name, perm=perm), [x.shape[k] for k in perm])


def unary(r, x):
    op = r.pick.choice(("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Gelu", "HardSwish", "Sin", "LeakyRelu"))
    return Tensor(getattr(r.graph, op)(x.name), x.shape)


def binary(r, x):
    y = r.operand(x.shape if r.pick.random() < 0.6 else r.thinned(x.shape))
    op = r.pick.choice(("Add", "Add", "Sub", "Mul", "Max"))
    names = [x.name, r.graph.Tanh(y.name) if op == "Mul" else y.name]
    r.pick.shuffle(names)
    return Tensor(getattr(r.graph, op)(*names), x.shape)


def where(r, x):
    mask = r.input(r.thinned(x.shape), r.coins)
    return Tensor(r.graph.Where(mask.name, x.name, r.operand(r.thinned(x.shape)).name), x.shape)


def transpose(r, x):
    return r.permuted(x, r.pick.sample(range(x.rank), x.rank))


def merge(r, x):
    first = r.axis(x)
    end = r.pick.randint(first + 1, x.rank)
    return r.reshaped(x, first, end, [product(x.shape[first:end])], [r.extent(x, first, end)])


def regroup(r, x):
    """Reshapes one or two axes to two others."""
    first = r.axis(x)
    end = min(x.rank, first + r.pick.choice((1, 1, 2)))
    size = product(x.shape[first:end])
    factors = [k for k in range(1, 17) if all(each % k == 0 for each in size)]
    factor = r.pick.choice(factors[1:] or factors)
    extents = [fixed(factor), tuple(each // factor for each in size)]
    sizes = [[factor], r.graph.Div(r.extent(x, first, end), [factor])]
    order = r.pick.choice((1, -1))
    return r.reshaped(x, first, end, extents[::order], sizes[::order])


def slice_axis(r, x):
    axis = r.axis(x)
    half = max(1, min(x.shape[axis]) // 2)
    start, end, step = r.pick.choice(
        ((0, half, 1), (half, 999, 1), (0, 999, 2), (-1, -999, -1), (1, -1, 1), (-1, 999, 1), (-2, -999, -3))
    )
    extent = tuple(len(range(size)[max(start, -size) : end : step]) for size in x.shape[axis])
    if max(extent) == 0 or (min(extent) == 0 and not r.with_empty):
        return None
    return Tensor(
        r.graph.Slice(x.name, [start], [end], [axis], [step]), [*x.shape[:axis], extent, *x.shape[axis + 1 :]]
    )


def expand(r, x):
    axis, size = r.pick.randint(0, x.rank), r.pick.choice((2, 3, 4))
    name = r.graph.Expand(r.graph.Unsqueeze(x.name, [axis]), [size] + [1] * (x.rank - axis))
    return Tensor(name, [*x.shape[:axis], fixed(size), *x.shape[axis:]])


def concat(r, x):
    axis = r.axis(x)
    rest = [*x.shape[:axis], *x.shape[axis + 1 :]]
    fitting = [y for y in r.tensors if y.rank == x.rank and [*y.shape[:axis], *y.shape[axis + 1 :]] == rest]
    pieces = [x, *r.pick.choices(fitting, k=r.pick.randint(1, 3))]
    if r.pick.random() < 0.3:
        pieces.append(r.operand([*x.shape[:axis], fixed(r.pick.randint(0, 3)), *x.shape[axis + 1 :]]))
    if r.pick.random() < 0.6:
        r.pick.shuffle(pieces)
    extent = tuple(sum(piece.shape[axis][run] for piece in pieces) for run in range(RUNS))
    name = r.graph.Concat(*(piece.name for piece in pieces), axis=axis)
    return Tensor(name, [*x.shape[:axis], extent, *x.shape[axis + 1 :]])


def roll(r, x):
    name = x.name
    for axis in some_axes(r, x):
        k = r.pick.choice((-3, -2, 1, 2))
        name = r.graph.Concat(
            r.graph.Slice(name, [k], [2**62], [axis]), r.graph.Slice(name, [0], [k], [axis]), axis=axis
        )
    return Tensor(name, x.shape)


def pad(r, x):
    pads = [r.pick.choice((0, 0, 0, 1, 2)) for _ in range(2 * x.rank)]
    shape = [tuple(size + pads[k] + pads[k + x.rank] for size in x.shape[k]) for k in range(x.rank)]
    mode = r.pick.choice(("constant", "constant", "constant" if r.with_empty else "edge"))
    return Tensor(r.graph.Pad(x.name, pads, r.pick.choice((0.0, 0.5)), mode=mode), shape)


def gather(r, x):
    axis, count = r.axis(x), r.pick.choice(SIZES[:8])
    bound = min(x.shape[axis])
    if bound == 0:
        return None
    indices = r.input([fixed(count)], lambda *shape: r.numbers.integers(-bound, bound, shape))
    return Tensor(
        r.graph.Gather(x.name, indices.name, axis=axis), [*x.shape[:axis], fixed(count), *x.shape[axis + 1 :]]
    )


def compress(r, x):
    """Keeps a number of slices that only the data tells."""
    axis = r.axis(x)
    mask = r.input([x.shape[axis]], lambda size: r.coins(size) | (np.arange(size) == 0))
    extent = tuple(int(feeds[mask.name].sum()) for feeds in r.runs)
    if is_fixed(extent):
        return None
    return Tensor(r.graph.Compress(x.name, mask.name, axis=axis), [*x.shape[:axis], extent, *x.shape[axis + 1 :]])


def some_axes(r, x):
    return [x.rank - 1] if r.pick.random() < 0.4 else sorted(r.pick.sample(range(x.rank), r.pick.randint(1, x.rank)))


def reduce(r, x):
    axes = some_axes(r, x)
    keep = len(axes) == x.rank or r.pick.random() < 0.5
    op = r.pick.choice(("ReduceMean", "ReduceMax", "ReduceMin"))
    shape = [ONE if k in axes else x.shape[k] for k in range(x.rank) if keep or k not in axes]
    name = getattr(r.graph, op)(x.name, axes, keepdims=int(keep))
    # The maximum of nothing is -infinity.
    return Tensor(r.graph.Tanh(name) if r.with_empty else name, shape)


def centre(r, x):
    """A normalisation written from primitives, sometimes over two different sets of axes."""
    g, axes = r.graph, some_axes(r, x)
    centred = g.Sub(x.name, g.ReduceMean(x.name, axes)) if r.pick.random() < 0.7 else x.name
    axes = axes if r.pick.random() < 0.8 else some_axes(r, x)
    spread = Tensor(
        g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes), 0.5)),
        [ONE if k in axes else x.shape[k] for k in range(x.rank)],
    )
    r.tensors.append(spread)
    return Tensor(g.Div(centred, spread.name), x.shape)


def softmax(r, x):
    return Tensor(r.graph.Softmax(x.name, axis=r.axis(x)), x.shape)


def layer_norm(r, x):
    scale = r.operand(x.shape[-1:])
    return Tensor(r.graph.LayerNormalization(x.name, r.graph.Tanh(scale.name), epsilon=0.5), x.shape)


def running_sum(r, x):
    axis = r.axis(x)
    summed = r.graph.CumSum(x.name, np.int64(axis), reverse=r.pick.randint(0, 1))
    return Tensor(r.graph.Div(summed, float(max(x.shape[axis]))), x.shape)


def top_k(r, x):
    axis = r.axis(x)
    if min(x.shape[axis]) == 0:
        return None
    k = r.pick.randint(1, min(x.shape[axis]))
    values, _ = r.graph.TopK(x.name, [k], axis=axis, outputs=2)
    return Tensor(values, [*x.shape[:axis], fixed(k), *x.shape[axis + 1 :]])


def linear(r, x):
    if not is_fixed(x.shape[-1]):
        return None
    k = x.shape[-1][0]
    n = r.pick.choice((k, *SIZES))
    y = r.graph.MatMul(x.name, r.normal(k, n, scale=k**-0.5))
    return Tensor(r.graph.Add(y, r.normal(n)) if r.pick.random() < 0.5 else y, [*x.shape[:-1], fixed(n)])


def swap_last(r, x):
    return r.permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def matmul(r, x):
    if x.rank < 2:
        return None
    if r.pick.random() < 0.5:
        y = swap_last(r, r.operand(x.shape))
    else:
        y = r.operand([*r.thinned(x.shape[:-2]), x.shape[-1], fixed(r.pick.choice(SIZES))])
    name = r.graph.Mul(r.graph.MatMul(x.name, y.name), 1 / max(x.shape[-1]))
    return Tensor(name, [*x.shape[:-1], y.shape[-1]])


def attention(r, x):
    if x.rank < 2 or max(product([*x.shape[:-1], x.shape[-2]])) > MAX_ELEMENTS:
        return None
    g = r.graph
    scores = g.Mul(g.MatMul(x.name, swap_last(r, r.operand(x.shape)).name), 0.5 / max(x.shape[-1]))
    if r.pick.random() < 0.5:
        scores = g.Add(scores, r.operand(r.thinned([*x.shape[:-1], x.shape[-2]])).name)
    return Tensor(g.MatMul(g.Softmax(scores, axis=-1), r.operand(x.shape).name), x.shape)


def window(r, x):
    """Attributes of a sliding window, and the extents that it leaves, or None if it does not fit."""
    rank = x.rank - 2
    is_plain = r.pick.random() < 0.6
    kernel = [r.pick.choice((1, 3))] * rank if is_plain else [r.pick.randint(1, 4) for _ in range(rank)]
    strides = [1 if is_plain else r.pick.randint(1, 3) for _ in range(rank)]
    pads = [size // 2 if is_plain else r.pick.randrange(size) for size in kernel * 2]
    extents = [
        tuple((size + pads[k] + pads[k + rank] - kernel[k]) // strides[k] + 1 for size in x.shape[k + 2])
        for k in range(rank)
    ]
    fits = min(map(min, extents + x.shape[2:])) > 0
    return ({"kernel_shape": kernel, "strides": strides, "pads": pads}, extents) if fits else (None, None)


def conv(r, x):
    attributes, extents = window(r, x) if 3 <= x.rank <= 5 and is_fixed(x.shape[1]) else (None, None)
    if not attributes:
        return None
    channels = x.shape[1][0]
    groups = r.pick.choice((1, 1, 1, channels, 2 if channels % 2 == 0 else 1))
    outputs = r.pick.choice((channels, groups * r.pick.choice(SIZES[: 13 if groups == 1 else 2])))
    shape = (outputs, channels // groups, *attributes["kernel_shape"])
    w = r.normal(*shape, scale=math.prod(shape[1:]) ** -0.5)
    name = r.graph.Conv(x.name, w, r.normal(outputs), group=groups, **attributes)
    return Tensor(name, [x.shape[0], fixed(outputs), *extents])


def pool(r, x):
    attributes, extents = window(r, x) if 3 <= x.rank <= 5 else (None, None)
    if not attributes:
        return None
    return Tensor(
        getattr(r.graph, r.pick.choice(("MaxPool", "AveragePool")))(x.name, **attributes), x.shape[:2] + extents
    )


def upsample(r, x):
    if x.rank != 4 or min(product(x.shape[2:])) == 0:
        return None
    name = r.graph.Resize(x.name, None, [1.0, 1.0, 2.0, 2.0], mode=r.pick.choice(("nearest", "linear")))
    return Tensor(name, x.shape[:2] + [product([extent, fixed(2)]) for extent in x.shape[2:]])


# Each step with how often it is tried. One that does not suit its tensor returns None.
STEPS = {
    unary: 5,
    binary: 8,
    where: 1,
    transpose: 6,
    merge: 2,
    regroup: 4,
    slice_axis: 3,
    expand: 1,
    concat: 4,
    roll: 1,
    pad: 1,
    gather: 1,
    compress: 0.5,
    reduce: 1.5,
    centre: 2,
    softmax: 1,
    layer_norm: 1,
    running_sum: 0.5,
    top_k: 0.5,
    linear: 4,
    matmul: 2,
    attention: 2,
    conv: 6,
    pool: 1.5,
    upsample: 0.5,
}
