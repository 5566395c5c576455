"""Runs the commands and examples of the README and of docs/, and checks the links, files and flags that they name."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import ingotrt
from graphs import Graph, expected, random

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# Patterns of commands, each with the reason why it is not run here.
NOT_RUN = {
    r"make |ninja |cmake -G ": "would build the checkout again; that the targets exist is checked",
    r"pip install|.*python -m ingotrt --cflags": "needs the wheel, which tests/installed_wheel.sh checks",
    r"curl ": "needs the server of `make serve`, which test_triton.py starts",
    r"python export_classifier": "downloads a model; a stand-in takes its place",
    r"ingot reduce ": "needs a model that fails, as in test_cli_tools.py",
    r".*polygraphy run": "needs Polygraphy",
}

# What the C fragments take for granted.
C_PROLOGUE = """#include <ingot.h>
void fragment(ingot_options *options, ingot_context *context, ingot_shape shape, ingot_shape output_shape, void *input,
              size_t input_bytes, void *output, size_t output_bytes, void *stream) {
"""

# The main command times for three seconds unless it is told otherwise.
QUICK_INGOT = """#!/bin/sh
case "$*" in --*--duration=*|[!-]*) ;; *) set -- "$@" --warmUp=0 --duration=0 --iterations=1 ;; esac
exec {} "$@"
"""


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, textwrap.dedent(code)) for language, code in found if language in languages]


def stand_in_model(side=224):
    g = Graph()
    image = g.input(random(1, 3, side, side), "image", ["batch", 3, side, side])
    x = g.Conv(image, random(16, 3, 8, 8, scale=0.1), strides=[8, 8], name="/stem/Conv")
    for layer in ("/layer1", "/layer2"):
        x = g.Relu(g.Conv(x, random(16, 16, 1, 1, scale=0.2), name=f"{layer}/Conv"))
        x = g.nodes[-1].output[0] = f"{layer}/Relu_output_0"
    scores = g.MatMul(g.Flatten(g.GlobalAveragePool(x)), random(16, 4), name="/head/MatMul")
    return g.output(g.Softmax(scores), name="scores")


def write_inputs(folder):
    g = stand_in_model()
    model = onnx.shape_inference.infer_shapes(g.model())
    for name in ("samples", "test_data_set_0", "models/detector/1"):
        (folder / name).mkdir(parents=True)
    onnx.save(stand_in_model(640).model(), folder / "detector.onnx")
    for name in ("model.onnx", "examples/video/model.onnx"):
        onnx.save(model, folder / name)
    for name in ("photo.npy", "samples/0.npy", "test_data_set_0/input_0.npy"):
        np.save(folder / name, g.feeds["image"])
    np.save(folder / "test_data_set_0/output_0.npy", expected(g, g.feeds)["scores"])
    ingotrt.build(model, device="cpu").save(folder / "model.engine")
    (folder / "examples/video/labels.txt").write_text("a\nb\nc\nd\n")
    for name in ("classify.c", "threshold_plugin.c", "digits.onnx"):
        shutil.copy(ROOT / "examples" / name, folder)
    (folder / "app.c").write_text("#include <ingot.h>\nint main(void) { return !ingot_version(); }\n")
    (folder / "app.cpp").write_text("#include <NvInfer.h>\nint main() {}\n")
    (folder / "libcudart.a").write_text("!<arch>\n")


@pytest.fixture
def shell(prefix, build_dir, tmp_path):
    """Runs a script where a reader would: beside a model and its inputs, with Ingot built and installed."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "build").mkdir()
    for path in build_dir.iterdir():
        if path.name != "ingot":
            (tmp_path / "build" / path.name).symlink_to(path)
    (tmp_path / "build/ingot").write_text(QUICK_INGOT.format(shlex.quote(str(prefix / "bin/ingot"))))
    (tmp_path / "build/ingot").chmod(0o755)
    (tmp_path / "ingot").symlink_to(".")
    (tmp_path / "include").symlink_to(ROOT / "include")
    write_inputs(tmp_path)
    lib = next(prefix.rglob("libingot.so")).parent
    variables = {
        "PATH": os.pathsep.join([str(tmp_path / "build"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PKG_CONFIG_PATH": str(lib / "pkgconfig"),
        "LD_LIBRARY_PATH": str(lib),
        "LIBRARY_PATH": str(tmp_path),
        "PYTHONPATH": str(Path(ingotrt.__file__).parents[1]),
        "HOME": str(tmp_path),
    }

    def run(script, given=None):
        command = ["bash", "-euxo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, input=given, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    return run


def is_run(command):
    return not any(re.match(pattern, command) for pattern in NOT_RUN)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python", "c")], ids=lambda p: p.name)
def test_examples_run(page, shell, build_dir):
    if "ingot-app" in "".join(code for _, code in blocks(page, "sh")):
        if not (build_dir / "ingot-app").exists():
            pytest.skip("`make video` builds ingot-app")
        shell("gst-launch-1.0 videotestsrc num-buffers=3 ! x264enc ! mp4mux ! filesink location=my-video.mp4")
    for language, code in blocks(page, "sh", "python", "c"):
        if language == "sh":
            shell("\n".join(filter(is_run, code.replace("\\\n", "").splitlines())))
        elif language == "python":
            shell("python -", f"import ingotrt, numpy\narray = numpy.load('photo.npy')\n{code}")
        else:
            shell("cc -Werror -fsyntax-only $(pkg-config --cflags ingot) -xc -", f"{C_PROLOGUE}{code}}}")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_links_and_files_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    named = re.findall(
        r"(?<=[` ])(?:src|include|cli|integrations|tests|bench|scripts|examples|fuzz)/[\w./*-]*[\w*]", text
    )
    made_by_users = ("include/ingot", "examples/video/input.mp4")
    assert not [name for name in named if name not in made_by_users and not any(ROOT.glob(name))]


@each_page
def test_flags_and_make_targets_exist(page):
    text = page.read_text()
    flags = {*re.findall(r"--\w+", (ROOT / "docs/flags.md").read_text())}
    assert {*re.findall(r"--[a-z]+[A-Z]\w*", text)} <= flags
    targets = {*re.findall(r"^(\w[\w-]*):", (ROOT / "Makefile").read_text(), re.MULTILINE)}
    assert {*re.findall(r"(?:^|`)make ([a-z][\w-]*)", text, re.MULTILINE)} <= targets


def test_the_readme_leads_to_every_page():
    assert {page.name for page in PAGES[1:]} == {*re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text())}
