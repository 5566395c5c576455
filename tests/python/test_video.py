"""ingot-app, the ingotinfer element and the core under them, on tiny models whose right answers are plain to see."""

import contextlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).resolve().parents[2]
HEADER = '<ir_version: 8, opset_import: ["" : 13]>'
MODELS = {
    # The mean of each channel.
    "colors": """g (float[n, 3, 16, 16] input_1) => (float[n, 3] y) {
        y = ReduceMean <axes = [2, 3], keepdims = 0> (input_1) }""",
    "pixels": "g (float[n, 3, 16, 16] x) => (float[n, 3, 16, 16] y) { y = Identity(x) }",
    # The bounds of all that is bright, twice over, as YOLO rows.
    "bounds": f"""g (float[n, 3, 64, 64] x) => (float[n, 2, 6] y)
        <float half = {{0.5}}, float size = {{64}}, float[64] up = {{{str(list(range(1, 65)))[1:-1]}}},
         float[64] down = {{{str(list(range(64, 0, -1)))[1:-1]}}}> {{
        above = Greater(x, half)
        lit = Cast <to = 1> (above)
        columns = ReduceMax <axes = [1, 2], keepdims = 0> (lit)
        rows = ReduceMax <axes = [1, 3], keepdims = 0> (lit)
        a = Mul(columns, down)  b = ReduceMax <axes = [1]> (a)  left = Sub(size, b)
        c = Mul(rows, down)  d = ReduceMax <axes = [1]> (c)  top = Sub(size, d)
        e = Mul(columns, up)  right = ReduceMax <axes = [1]> (e)
        f = Mul(rows, up)  bottom = ReduceMax <axes = [1]> (f)
        score = ReduceMax <axes = [1]> (rows)
        kind = Sub(score, score)
        twice = Concat <axis = 1> (left, top, right, bottom, score, kind, left, top, right, bottom, score, kind)
        shape = Constant <value = int64[3] {{-1, 2, 6}}> ()
        y = Reshape(twice, shape) }}""",
}
CLASSIFIER = "[property]\nonnx-file=colors.onnx\nnetwork-type=1\nlabelfile-path=colors.txt\ninput-dims=3;16;16;0\n"
DETECTOR = """[property]
onnx-file=bounds.onnx
net-scale-factor=0.00392157
num-detected-classes=1
parse-bbox-func-name=NvDsInferParseYolo
cluster-mode=2
labelfile-path=things.txt
gie-unique-id=1
"""
PRIMARY = "[primary-gie]\nenable=1\nconfig-file=model.txt\n"
FILE_SINK = "[osd]\nenable=1\n[sink0]\nenable=1\ntype=3\noutput-file=out.mp4\n"


def source(uri="file://in.mkv", number=0):
    return f"[source{number}]\nenable=1\ntype=2\nuri={uri}\n"


def squares(count=6, channel=0):
    """A square of 32 pixels that moves right by 4 a frame."""
    frames = np.zeros((count, 128, 128, 3), np.uint8)
    for i, frame in enumerate(frames):
        frame[48:80, 16 + 4 * i : 48 + 4 * i, channel] = 255
    return frames


def save_model(folder, name, text=None):
    onnx.save(onnx.parser.parse_model(HEADER + (text or MODELS[name])), folder / f"{name}.onnx")


class Studio:
    """A folder with the models, in which the programs run."""

    def __init__(self, build, folder):
        self.folder = folder
        self.command = [build / "ingot-app", "-c", "app.txt", "--results=results.jsonl"]
        self.env = {**os.environ, "INGOT_DEVICE": "cpu", "GST_PLUGIN_PATH": str(build / "gstreamer-1.0")}
        self.env["GST_REGISTRY"] = str(folder.parent / "registry.bin")
        for name in MODELS:
            save_model(folder, name)
        self.write("colors.txt", "red;green;blue\n")
        self.write("things.txt", "square\n")

    def write(self, name, text):
        (self.folder / name).write_bytes(text.encode())

    def call(self, command, status=0, **env):
        done = subprocess.run(command, cwd=self.folder, env=self.env | env, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def launch(self, pipeline, **env):
        return self.call(["gst-launch-1.0", *pipeline.split()], **env)

    def film(self, frames, name="in.mkv", encoder="video/x-raw,format=I420 ! x264enc pass=quant quantizer=1"):
        frames.tofile(self.folder / "raw")
        raw = f"rawvideoparse format=rgb width={frames.shape[2]} height={frames.shape[1]}"
        muxer = "! matroskamux" if name.endswith(".mkv") else ""
        self.launch(f"filesrc location=raw ! {raw} ! videoconvert ! {encoder} {muxer} ! filesink location={name}")

    def watch(self, width, height):
        self.launch(
            "filesrc location=out.mp4 ! decodebin ! videoconvert ! video/x-raw,format=RGB ! filesink location=raw"
        )
        return np.fromfile(self.folder / "raw", np.uint8).reshape(-1, height, width, 3)

    def run(self, app, model, status=0):
        self.write("app.txt", app)
        self.write("model.txt", model)
        return self.call(self.command, status)

    def start(self, app, model):
        self.write("app.txt", app)
        self.write("model.txt", model)
        return subprocess.Popen(
            self.command, cwd=self.folder, env=self.env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def results(self):
        path = self.folder / "results.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def labels(self):
        return [frame["objects"][0]["labels"][0]["label"] for frame in self.results()]


@pytest.fixture
def studio(build_dir, tmp_path):
    if not (build_dir / "ingot-app").exists() or not shutil.which("gst-launch-1.0"):
        pytest.skip("built without GStreamer")
    return Studio(build_dir, tmp_path)


@pytest.mark.devices("cpu", "gpu")
def test_a_batch_without_gstreamer_matches_the_reference(device, build_dir, tmp_path):
    for name in MODELS:
        save_model(tmp_path, name)

    def run(name):
        command = [build_dir / "video_batch", name, "bounds.onnx", "colors.onnx"]
        return np.loadtxt(io.BytesIO(subprocess.check_output(command, cwd=tmp_path)))

    found = run(device)
    np.testing.assert_allclose(found[:, 1:5], [[100 * i, 200, 800 - 100 * i, 400] for i in (1, 2, 3, 4)], atol=30)
    assert found[:, 6].tolist() == [0, 0, 2, 2]
    np.testing.assert_allclose(found, run("reference"), rtol=1e-5)


@pytest.mark.parametrize("pixel_format", ["I420", "NV12", "YUY2", "BGRx", "RGB"])
def test_the_element_converts_colours_and_normalises(studio, pixel_format):
    studio.write("model.txt", CLASSIFIER + "model-color-format=1\noffsets=10;20;30\nnet-scale-factor=0.5\n")
    frames = "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff4080c8"
    caps = f"video/x-raw,format={pixel_format},width=33,height=17"
    log = studio.launch(
        f"{frames} ! {caps} ! ingotinfer config-file-path=model.txt ! fakesink", GST_DEBUG="ingotinfer:6"
    )
    class_id, score = re.search(r"classification.*class-id=\(int\)(\d).*confidence=\(double\)([\d.]+)", log).groups()
    assert class_id == "0"
    assert float(score) == pytest.approx((0xC8 - 10) * 0.5, abs=1)  # YUV holds a colour to within 2 levels


def test_elements_chain_and_leak_nothing(studio):
    studio.film(squares(channel=2))
    studio.write("first.txt", DETECTOR)
    studio.write(
        "second.yml",
        "\ufeffproperty:\r\n\r\n  onnx-file: colors.onnx  \r\n  network-type: 1\r\n  labelfile-path: colors.txt\r\n",
    )
    second = "ingotinfer config-file-path=second.yml process-mode=2 infer-on-class-ids=0"
    chain = f"ingotinfer config-file-path=first.txt ! {second}"
    log = studio.launch(
        f"filesrc location=in.mkv ! decodebin ! {chain} ! fakesink",
        GST_TRACERS="leaks",
        GST_DEBUG="ingotinfer:6,GST_TRACER:7",
    )
    assert len(re.findall(r"at \d+,48 32x32: classification.*label=\(string\)blue", log)) == 6
    assert not re.search(r"object-alive, type-name=\(string\)\w", log)


def test_detector_tracker_and_secondary_on_tiled_sources(studio):
    studio.film(squares(6, 0))
    studio.film(squares(4, 1), "other.mkv")
    studio.write("second.txt", CLASSIFIER)
    (studio.folder / "kitti").mkdir()
    log = studio.run(
        f"""{source()}{source("file://other.mkv", 1)}{PRIMARY}batch-size=2\n{FILE_SINK}
        [application]\ngie-kitti-output-dir=kitti\n[streammux]\nwidth=256\nheight=256\n[tracker]\nenable=1\nll-lib-file=x.so
        [secondary-gie0]\nenable=1\nconfig-file=second.txt\noperate-on-gie-id=1
        [tiled-display]\nenable=1\nrows=1\ncolumns=2\nwidth=256\nheight=128\n[nvds-analytics]\nenable=1""",
        DETECTOR,
    )
    assert "[nvds-analytics] is not honoured" in log
    assert "[tracker] ll-lib-file is not honoured" in log
    assert log.count("App run successful") == 1
    assert len(studio.results()) == 10
    for frame in studio.results():
        (found,) = frame["objects"]
        assert found["box"] == [32 + 8 * frame["frame"], 96, 64, 64]
        assert (found["label"], found["track"]) == ("square", frame["source"])
        assert found["labels"][0]["label"] == ["red", "green"][frame["source"]]
    kitti = (studio.folder / "kitti/00_001_000001.txt").read_text()
    assert kitti == "square 0.0 0 0.0 40.000000 96.000000 104.000000 160.000000 0.0 0.0 0.0 0.0 0.0 0.0 0.0 1.000000\n"
    shown = studio.watch(256, 128)
    assert len(shown) == 6
    assert shown[0, 64, [32, 128 + 32, 128 + 17]].argmax(-1).tolist() == [0, 1, 0]  # two squares, and a red border


def test_tracks_fill_the_frames_that_an_interval_skips(studio):
    studio.film(squares(8))
    (studio.folder / "kitti").mkdir()
    dump = "[application]\nkitti-track-output-dir=kitti\n"
    studio.run(source() + PRIMARY + "interval=1\n[tracker]\nenable=1\n" + dump, DETECTOR)
    lines = [path.read_text() for path in sorted(studio.folder.glob("kitti/00_000_*.txt"))]
    assert [line.split()[:2] for line in lines] == [["square", "0"]] * 8
    assert lines[2] == "square 0 0.0 0 0.0 24.000000 48.000000 56.000000 80.000000" + " 0.0" * 7 + " 1.000000\n"
    found = [frame["objects"][0] for frame in studio.results()]
    assert [item["track"] for item in found] == [0] * 8
    assert found[7]["box"][0] == pytest.approx(16 + 4 * 7, abs=1)


def test_segmentation_of_a_letterboxed_frame(studio):
    frames = np.zeros((1, 32, 64, 3), np.uint8)
    frames[:, :16, :, 1] = frames[:, 16:, :, 2] = 255
    studio.film(frames)
    model = "[property]\nonnx-file=pixels.onnx\nnetwork-type=2\nmaintain-aspect-ratio=1\nsymmetric-padding=1\n"
    studio.run(source() + PRIMARY, model)
    assert studio.results()[0]["objects"][0]["mask"] == {"width": 16, "height": 8, "runs": [[1, 64], [2, 64]]}


def test_a_mask_tints_the_picture(studio):
    frames = np.zeros((1, 64, 64, 3), np.uint8)
    frames[:, :32, :32, 1] = frames[:, 32:, :, 2] = 200
    studio.film(frames)
    model = "[property]\nonnx-file=pixels.onnx\nnetwork-type=2\nsegmentation-threshold=100\n"
    studio.run(source() + PRIMARY + FILE_SINK + "[osd]\ndisplay-mask=1\n", model)
    shown = studio.watch(64, 64)[0]
    halves = np.add([[0, 200, 0], [0, 0, 200]], [[0x30, 0xD0, 0x30], [0x30, 0x80, 0xFF]]) / 2
    np.testing.assert_allclose(shown[[16, 48, 16], [16, 48, 48]], [*halves, [0, 0, 0]], atol=8)


def save_constant_detector(studio, outputs):
    shapes = {name: f"float{[1, *np.shape(values)]}" for name, values in outputs.items()}
    nodes = [
        f"{name} = Constant <value = {shapes[name]} {{{str(np.ravel(values).tolist())[1:-1]}}}> ()"
        for name, values in outputs.items()
    ]
    results = ", ".join(f"{shape} {name}" for name, shape in shapes.items())
    save_model(studio.folder, "bounds", f"g (float[1, 3, 64, 64] x) => ({results}) {{ {' '.join(nodes)} }}")


def test_clustering(studio):
    """A chain of three boxes whose ends are not neighbours, a lone box, a faint pair, and a pair of another class."""
    rows = [[0, 0, 20, 20, 0.8, 0], [4, 0, 24, 20, 0.4, 0], [8, 0, 28, 20, 0.4, 0], [40, 40, 60, 60, 0.9, 0]]
    rows += [[0, 40, 20, 60, 0.3, 0]] * 2 + [[2, 0, 22, 20, 0.5, 1]] * 2
    save_constant_detector(studio, {"rows": rows})
    studio.film(squares(1)[:, ::2, ::2])

    def lefts(mode, keys):
        model = DETECTOR.replace("classes=1", "classes=2").replace("mode=2", f"mode={mode}")
        model += f"[class-attrs-all]\neps=0.4\n{keys}"
        assert "warning" not in studio.run(source() + PRIMARY, model)
        return [(found["class"], found["box"][0], found["score"]) for found in studio.results()[0]["objects"]]

    assert lefts(1, "minBoxes=2") == [(0, 3, 0.8), (0, 0, 0.3), (1, 2, 0.5)]
    assert lefts(1, "minBoxes=3") == [(0, 3, 0.8)]
    assert lefts(1, "minBoxes=1\ntopk=1\npost-cluster-threshold=0.6") == [(0, 40, 0.9)]
    assert len(lefts(1, "")) == len(rows)
    assert lefts(2, "") == [(0, 40, 0.9), (0, 0, 0.8), (0, 0, 0.3), (1, 2, 0.5)]
    hybrid = "minBoxes=2\ndbscan-min-score=0.7\nnms-iou-threshold=0.5"
    assert lefts(3, hybrid) == [(0, 0, 0.8), (0, 8, 0.4), (1, 2, 0.5)]


def test_a_tracked_object_keeps_its_labels_until_it_grows_or_the_interval_passes(studio):
    frames = np.zeros((6, 128, 128, 3), np.uint8)
    frames[0, 48:80, 16:48, 0] = frames[1:5, 48:80, 16:48, 1] = frames[5, 48:80, 16:64, 2] = 255
    studio.film(frames)

    def initials(tracks, keys):
        studio.write("second.txt", CLASSIFIER + keys)
        second = f"[tracker]\nenable={tracks}\n[secondary-gie0]\nenable=1\nconfig-file=second.txt\n"
        studio.run(source() + PRIMARY + second, DETECTOR)
        assert all(len(frame["objects"][0]["labels"]) == 1 for frame in studio.results())
        return "".join(label[0] for label in studio.labels())

    assert initials(1, "") == "rrrrrb"
    assert initials(1, "secondary-reinfer-interval=2") == "rrrggb"
    assert initials(1, "secondary-reinfer-interval=0") == initials(0, "") == "rggggb"


@pytest.mark.parametrize(
    ("outputs", "parser", "box"),
    [
        ({"cov": [[[0, 0], [0, 0.9]]], "bbox": [[[0.2] * 2] * 2] * 4}, "", [51, 51, 28, 28]),
        (
            {"count": [1], "boxes": [[1, 2, 11, 22], [30, 30, 40, 40]], "scores": [0.9, 0.9], "classes": [0, 0]},
            "NvDsInferParseCustomEfficientNMS",
            [2, 4, 20, 40],
        ),
        ({"rows": [[8, 8, 4, 6, 0.9]]}, "centres\ncustom-lib-path=parser.so", [12, 10, 8, 12]),
    ],
    ids=["detectnet", "nms", "hook"],
)
def test_parsers(studio, outputs, parser, box):
    save_constant_detector(studio, outputs)
    if "parser.so" in parser:
        studio.call(
            ["cc", "-shared", "-fPIC", f"-I{ROOT}/include", ROOT / "examples/video/parser.c", "-o", "parser.so"]
        )
    studio.film(squares(1))
    studio.run(source() + PRIMARY, DETECTOR.replace("NvDsInferParseYolo", parser))
    assert [found["box"] for found in studio.results()[0]["objects"]] == [pytest.approx(box)]


def test_the_cache_follows_the_model_and_the_precision(studio):
    studio.film(squares(1))
    assert "Trying to create" in studio.run(source() + PRIMARY, CLASSIFIER)
    assert "Use deserialized" in studio.run(source() + PRIMARY, CLASSIFIER)
    assert "Trying to create" in studio.run(source() + PRIMARY, CLASSIFIER + "network-mode=2\n")
    save_model(studio.folder, "colors", MODELS["colors"].replace("ReduceMean", "ReduceMax"))
    assert "Trying to create" in studio.run(source() + PRIMARY, CLASSIFIER)
    assert studio.results()[0]["objects"][0]["labels"][0]["score"] > 250


def test_a_config_may_name_only_an_engine(studio):
    studio.film(squares(2, 1))
    studio.run(source() + PRIMARY, CLASSIFIER)
    next(studio.folder.glob("*.engine")).rename(studio.folder / "own.engine")
    (studio.folder / "colors.onnx").unlink()
    model = "[property]\nmodel-engine-file=own.engine\nnetwork-type=1\nlabelfile-path=colors.txt\nbatch-size=2\n"
    studio.run(source() + source(number=1) + PRIMARY, model)
    assert studio.labels() == ["green"] * 4
    studio.write("own.engine", "not an engine" * 100)
    assert "own.engine" in studio.run(source() + PRIMARY, model, status=1)


def save_with_external_gains(studio, gains):
    text = """g (float[n, 3, 16, 16] input_1) => (float[n, 3] y) {
        means = ReduceMean <axes = [2, 3], keepdims = 0> (input_1)  y = MatMul(means, gains) }"""
    model = onnx.parser.parse_model(HEADER + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(gains), "gains"))
    (studio.folder / "gains.bin").unlink(missing_ok=True)
    onnx.save(model, studio.folder / "colors.onnx", save_as_external_data=True, location="gains.bin", size_threshold=0)


def test_the_cache_follows_external_data(studio):
    studio.film(squares(1))
    for gains, label in (np.eye(3), "red"), (np.eye(3)[::-1], "blue"):
        save_with_external_gains(studio, gains)
        studio.run(source() + PRIMARY, CLASSIFIER)
        assert studio.labels() == [label]


def test_int8_takes_its_scales_from_a_calibration_cache(studio):
    def run(cache=None):
        if cache:
            studio.write("scales", f"TRT-8602-EntropyCalibration2\r\n{cache}\r\n")
        log = studio.run(source() + PRIMARY, model)
        return log, studio.results()[0]["objects"][0]["labels"][0]["score"]

    text = """g (float[n, 3, 16, 16] input_1) => (float[n, 16] y) {
        x = Conv <pads = [1, 1, 1, 1]> (input_1, first)  z = Conv <pads = [1, 1, 1, 1]> (x, second)
        y = ReduceMax <axes = [2, 3], keepdims = 0> (z) }"""
    network = onnx.parser.parse_model(HEADER + text)
    for name, channels in ("first", 3), ("second", 16):
        weights = np.zeros((16, channels, 3, 3), np.float32)
        weights[0, 0, 1, 1] = 1
        network.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(network, studio.folder / "colors.onnx")
    studio.film(squares(1))
    model = CLASSIFIER + "network-mode=1\nint8-calib-file=scales\n"
    for unusable in None, "other: 3f800000":
        log, score = run(unusable)
        assert "FP16 is used" in log
        assert score > 250
    assert not [*studio.folder.glob("*int8*")]
    # A scale of 1 clips at 127, and one of 0.5 at half that.
    for scale, most, origin in ("3f800000", 127, "Trying"), ("3f000000", 63.5, "Trying"), ("3f000000", 63.5, "Use des"):
        log, score = run(f"x: {scale}")
        assert origin in log
        assert "warning" not in log
        assert score == pytest.approx(most)
    assert (studio.folder / "colors.onnx_b1_gpu0_int8.ingot.engine").exists()


@pytest.mark.parametrize("name", ["in.mkv", "./colors.onnx", "gains.bin", "colors.txt", "model.txt", "app.txt"])
def test_an_output_never_overwrites_an_input(studio, name):
    studio.film(squares(1))
    save_with_external_gains(studio, np.eye(3))
    sink = source() + PRIMARY + FILE_SINK.replace("out.mp4", name)
    studio.write("app.txt", sink)
    studio.write("model.txt", CLASSIFIER)
    before = (studio.folder / name).read_bytes()
    assert "would overwrite the input" in studio.call(studio.command, 1)
    assert (studio.folder / name).read_bytes() == before
    studio.command[-1] = f"--results={name}"
    assert "would overwrite the input" in studio.run(source() + PRIMARY, CLASSIFIER, 1)
    assert (studio.folder / name).stat().st_size > 0


def test_two_outputs_may_not_share_a_file(studio):
    sink = FILE_SINK.replace("out.mp4", "results.jsonl")
    assert "would overwrite the output" in studio.run(source() + PRIMARY + sink, CLASSIFIER, 1)


@pytest.mark.parametrize(
    ("order", "keys"), [("n, 16, 16, 3", "network-input-order=1"), ("n, 1, 16, 16", "model-color-format=2")]
)
def test_channels_last_and_gray_inputs(studio, order, keys):
    """Green, of which gray keeps 59%, covers a sixteenth of the frame."""
    is_gray = "color" in keys
    axes = [2, 3] if is_gray else [1, 2]
    mean = f"y = ReduceMean <axes = {axes}, keepdims = 0> (x)"
    save_model(studio.folder, "colors", f"g (float[{order}] x) => (float[n, {1 if is_gray else 3}] y) {{ {mean} }}")
    studio.film(squares(1, 1))
    studio.run(source() + PRIMARY, CLASSIFIER.replace("input-dims=3;16;16;0", keys))
    found = studio.results()[0]["objects"][0]["labels"][0]
    assert found["label"] == ("red" if is_gray else "green")
    assert found["score"] == pytest.approx(255 / 16 * (0.587 if is_gray else 1), rel=0.1)


def test_lines_may_end_in_carriage_returns_alone(studio):
    studio.film(squares(1, 2))
    studio.write("colors.txt", "red\rgreen\rblue\r")
    studio.run(source() + PRIMARY, CLASSIFIER.replace("\n", "\r"))
    assert studio.labels() == ["blue"]


def test_text_as_editors_save_it(studio):
    def untidy(text):
        return "\ufeff" + text.replace("\n", "  \r\n\r\n")

    studio.film(squares(2, 2))
    studio.write("colors.txt", untidy("red\ngreen\nblue\n"))
    studio.run(untidy(source() + PRIMARY), untidy(CLASSIFIER))
    assert studio.labels() == ["blue"] * 2


def test_comments_after_numbers(studio):
    def commented(text):
        return re.sub(r"(?m)(=[\d;]+)$", r"\1  # why", text)

    studio.film(squares(2, 2))
    app = source() + PRIMARY + "[message-converter]\nenable=0\n"
    assert "warning" not in studio.run(commented(app), commented(CLASSIFIER + "model-color-format=1\n"))
    assert studio.labels() == ["red"] * 2


def test_yaml_as_editors_save_it(studio):
    def as_yaml(text):
        text = re.sub(r"(?m)^([\w-]+)=", r"  \1: ", re.sub(r"\[(.*)\]", r"\1:", text))
        return "\ufeff" + text.replace("\n", " \t\r\n\t\r\n")

    studio.film(squares(2, 2))
    studio.command[2] = "app.yml"
    studio.write("app.yml", as_yaml(source() + PRIMARY.replace("model.txt", "model.YAML")))
    studio.write("model.YAML", as_yaml(CLASSIFIER))
    assert "warning" not in studio.call(studio.command)
    assert studio.labels() == ["blue"] * 2
    studio.write("model.YAML", as_yaml(CLASSIFIER + "batch-size=many\n"))
    assert "model.YAML:11: [property] batch-size: 'many'" in studio.call(studio.command, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("batch-size=many", "model.txt:6: [property] batch-size: 'many' is not a whole number"),
        ("offsets=1;2", "model.txt:6: [property] offsets: expected 3 numbers, not 2"),
        ("net-scale-factor=0,5", "model.txt:6: [property] net-scale-factor: '0,5' is not a number"),
        ("nonsense", "model.txt:6: expected key=value"),
        ("network-type=100", "model.txt:6: [property] network-type: 100 is not supported; use 0 for a detector"),
        ("infer-dims=3;8;16", "input 'input_1' has height 16, but the config needs 8"),
    ],
)
def test_a_wrong_value_is_located(studio, line, message):
    assert message in studio.run(source() + PRIMARY, CLASSIFIER + line, status=1)


def test_a_corrupt_source_leaves_one_that_changes_size_running(studio):
    encoder = "video/x-raw,format=I420 ! jpegenc ! multipartmux"
    studio.film(squares(2, 0), "large", encoder)
    studio.film(squares(2, 1)[:, ::2, ::2], "small", encoder)
    (studio.folder / "both").write_bytes(b"".join((studio.folder / name).read_bytes() for name in ("large", "small")))
    studio.write("bad.mp4", "not a video" * 100)
    log = studio.run(
        source("file://bad.mp4") + source("file://both", 1) + PRIMARY + FILE_SINK + "source-id=1\n",
        CLASSIFIER,
        status=1,
    )
    assert "Source 0: 0 frames, 0 dropped, failed" in log
    assert [frame["width"] for frame in studio.results()] == [128, 128, 64, 64]
    assert studio.labels() == ["red", "red", "green", "green"]


@pytest.mark.parametrize(
    ("codec", "container", "mark"), [(1, 2, b"V_MPEG4/ISO/AVC"), (2, 1, b"hvcC"), (2, 2, b"V_MPEGH/ISO/HEVC")]
)
def test_codecs_and_containers(studio, codec, container, mark):
    if codec == 2 and subprocess.call(["gst-inspect-1.0", "--exists", "x265enc"], env=studio.env):
        pytest.skip("H.265 needs GStreamer's bad plugins")
    studio.film(squares(6, 1))
    studio.run(source() + PRIMARY + FILE_SINK + f"codec={codec}\ncontainer={container}\n", CLASSIFIER)
    assert mark in (studio.folder / "out.mp4").read_bytes()
    np.testing.assert_allclose(studio.watch(128, 128)[:, 64, 42], [[0, 255, 0]] * 6, atol=16)


def test_a_window_without_a_display_is_refused(studio):
    studio.env |= {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    log = studio.run(source() + "[sink0]\nenable=1\ntype=2\n", CLASSIFIER, status=1)
    assert "app.txt:7: [sink0] type: no window can be opened" in log


def test_a_sink_that_cannot_write_fails_the_run(studio):
    studio.film(squares())
    assert "[sink0]" in studio.run(
        source() + PRIMARY + FILE_SINK.replace("out.mp4", "no/out.mp4"), CLASSIFIER, status=1
    )


def test_an_interrupt_leaves_a_playable_file(studio):
    studio.film(squares())
    with studio.start(
        source()
        + PRIMARY
        + FILE_SINK
        + "[tests]\nfile-loop=1\n[application]\nenable-perf-measurement=1\nperf-measurement-interval-sec=1\n",
        CLASSIFIER,
    ) as app:
        try:
            assert any(re.fullmatch(r"\*\*PERF:  [\d.]+ \([\d.]+\)\t\n", line) for line in app.stdout)
            while len(studio.results()) <= 6 and app.poll() is None:
                time.sleep(0.05)
        finally:
            app.send_signal(signal.SIGINT)
        assert app.stdout.read().endswith("App run successful\n")
    assert len(studio.watch(128, 128)) == len(studio.results())


def serve_rtsp(studio, running, port, color):
    command = [sys.executable, ROOT / "tests/video/rtsp_server.py", port, color]
    server = running.enter_context(subprocess.Popen(command, env=studio.env, stdout=subprocess.PIPE, text=True))
    running.callback(server.kill)
    return server, server.stdout.readline().strip()


def wait_until(app, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert app.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def test_an_overloaded_live_source_drops_and_counts_frames(studio):
    studio.write(
        "slow.c",
        """#include <unistd.h>
        #include "ingot_video_parser.h"
        INGOT_BOX_PARSER(slow) { usleep(400000); return 0; }""",
    )
    studio.call(["cc", "-shared", "-fPIC", f"-I{ROOT}/include", "slow.c", "-o", "slow.so"])
    model = DETECTOR.replace("NvDsInferParseYolo", "slow\ncustom-lib-path=slow.so")

    def has_skipped_ahead():
        return any(np.diff([frame["time_ms"] for frame in studio.results()[2:]]) > 300)

    with contextlib.ExitStack() as running:
        _, port = serve_rtsp(studio, running, "0", "red")
        app = running.enter_context(studio.start(source(f"rtspt://127.0.0.1:{port}/a") + PRIMARY, model))
        running.callback(app.kill)
        wait_until(app, has_skipped_ahead)
        app.send_signal(signal.SIGINT)
        log = app.communicate(timeout=120)[0]
    assert re.search(rf"Source 0: {len(studio.results())} frames, [1-9]\d* dropped\nApp run successful", log)


def test_an_rtsp_source_reconnects_and_keeps_its_password(studio):
    with contextlib.ExitStack() as running:
        server, port = serve_rtsp(studio, running, "0", "red")
        config = source(f"rtspt://me:secret@127.0.0.1:{port}/a") + "rtsp-reconnect-interval-sec=1\n" + PRIMARY
        app = running.enter_context(studio.start(config, CLASSIFIER))
        running.callback(app.kill)
        wait_until(app, lambda: "red" in studio.labels())
        server.kill()
        server.wait()
        serve_rtsp(studio, running, port, "blue")
        wait_until(app, lambda: "blue" in studio.labels())
        app.send_signal(signal.SIGINT)
        log = app.communicate(timeout=120)[0]
    assert "reconnecting" in log
    assert "secret" not in log + json.dumps(studio.results())
