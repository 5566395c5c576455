"""Prints docs/operators.md, from the tables of operators in the source."""

import re
import textwrap
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
OLDEST_OPSET = 7

INTRODUCTION = """\
# Operators

<!-- Made by scripts/list_operators.py; edit that script, not this page. -->

Ingot supports every operator of ONNX's default domain, at each of its versions from opset {oldest} to {newest}, for
every element type but the complex ones. A number in brackets is the first opset that Ingot takes it at. Functions that
a model defines are expanded in place. Training operators and `ai.onnx.ml` are refused; one message lists every
unsupported operator in a model.

No ONNX operator computes with complex numbers or casts to them: they can only be moved about. DFT and STFT keep real
and imaginary parts along a last axis, and so must a model's inputs.

`pytest tests/python/test_onnx_nodes.py` runs the node tests of the installed `onnx` package. Of the 2,213 in onnx 1.24
outside those two domains, 16 expect something that the specification does not ask for:

| Tests | What they expect |
|---|---|
| 6 of Bernoulli, 4 of Dropout in training | The very numbers that NumPy's generator drew when the test was made |
| 3 of ImageDecoder | libjpeg's exact pixels. JPEG leaves rounding open, and stb_image's differ by up to 2 levels |
| 2 of the inverse DFT | NumPy's rounding error of 2e-7 where the exact result is 0, to within 1e-7 |
| 1 of AveragePool | That `ceil_mode`'s overhang counts as padding, unlike the other tests and ONNX Runtime |
"""

HEADINGS = {
    '""': "Default domain",
    '"ai.onnx.preview"': "ai.onnx.preview",
    "ING_MICROSOFT": "com.microsoft\n\nThe operators that ONNX Runtime's optimiser and quantiser leave in a model.",
    "ING_ANY_DOMAIN": "TensorRT plugins\n\nBuilt in, and found by name in any domain. No plugin library is needed.",
}

NOTES = """\
## Limits and choices

| Operator | Note |
|---|---|
| Gather, Scatter and their kin | An index out of range fails the run, and the message names the node |
| Scatter with a reduction | On a GPU, one thread applies all the updates of an element, so very many are slow |
| Reshape | A size computed from other shapes is taken literally; 0 and -1 are codes only in constants and in data |
| Conv, pools | An input that is smaller than one window is an error, not an empty result |
| Div, Mod | An integer divided by 0 gives 0 |
| Cast | Floats out of an integer type's range saturate, and NaN gives 0; for 2- and 4-bit integers both give 0 |
| Random operators, Dropout | Not other runtimes' numbers. With `seed`, the same in every run and turn of a Loop |
| Resize | Coordinates are computed in float32, as in ONNX Runtime |
| GridSample | Cubic sampling takes up to three spatial axes, and linear up to six |
| Unique | Strings are sorted by their bytes |
| Det | Up to 4,096 rows |
| DFT, STFT, LinearAttention | Compiled for each length that they meet. LinearAttention takes up to 8,192 steps a call |
| DequantizePacked | The formats that need a codebook (`gguf:iq1_*`, `iq2_*`, `iq3_*`) are refused |
| ImageDecoder | JPEG, PNG, BMP, GIF and PNM; WebP, TIFF and JPEG 2000 with [optional libraries](building.md) |
| com.microsoft attention | Head sinks, quantised caches, beam indirection and `do_rotary` on Attention are refused |
| BatchedNMS_TRT | Needs `isNormalized` or `caffeSemantics`. Boxes that do not touch have no overlap |
| ModulatedDeformConv2d | `stride`, `padding` and `dilation` are read as (height, width) |
| PyramidROIAlign_TRT | `legacy=1` is refused |

## Adding an operator

An operator is a row in its family's table under `src/ops/`, and a function that states it in the primitives of
`src/ir/graph.h`. Shapes, constant folding, fusion and the code for each device follow from those. `src/ops/op.h`
describes the row, and `src/ops/formula.h` how to write a formula over tensors. Then run
`python scripts/list_operators.py > docs/operators.md`."""


def read_tables() -> dict[str, dict[str, int]]:
    """By domain, the first opset of each operator."""
    tables: dict[str, dict[str, int]] = {domain: {} for domain in HEADINGS}
    for family, domain in re.findall(r'X\((\w+), ("[\w.]*"|ING_\w+)\)', (SOURCE / "ops/op.h").read_text()):
        rows = re.findall(r'\{"(\w+)", (\d+), "', (SOURCE / f"ops/{family}.c").read_text())
        tables[domain].update((name, int(since)) for name, since in rows)
    flow = re.findall(r'^ +\{"(\w+)", (?:0|ING_\w+), \d', (SOURCE / "builder/flow.c").read_text(), re.MULTILINE)
    tables['""'] = dict.fromkeys(flow, 0) | tables['""']
    return tables


def main() -> None:
    (newest,) = re.findall(r"ING_NEWEST_OPSET (\d+)", (SOURCE / "ops/lower.h").read_text())
    print(INTRODUCTION.format(oldest=OLDEST_OPSET, newest=newest))
    for domain, table in read_tables().items():
        names = [
            f"`{name}`" + f"~({table[name]})" * (table[name] > OLDEST_OPSET) for name in sorted(table, key=str.lower)
        ]
        print(f"## {HEADINGS[domain]}\n\n{textwrap.fill(', '.join(names), 120).replace('~', ' ')}\n")
    print(NOTES)


if __name__ == "__main__":
    main()
