"""How near pretrained models stay to float32 in INT8 and FP8, beside ONNX Runtime's static quantiser.

It downloads three models from Hugging Face. Every third photograph, and every third topic of Python's built-in help,
is for calibration; the models are compared on the others.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from PIL import Image

import ingotrt

from . import export_models, int8, low_precision, results
from .workloads import Arrays

CROPS, SIDE, TOKENS = 4, 224, 128
Samples = list[Arrays]


def crops(photograph: Path, mean: Any, deviation: Any) -> Samples:
    generator = np.random.default_rng(list(photograph.name.encode()))
    picture = Image.open(photograph).convert("RGB")
    samples = []
    for _ in range(CROPS):
        side = min(picture.size) * generator.uniform(0.4, 1)
        left, top = (generator.uniform(0, extent - side) for extent in picture.size)
        pixels = np.asarray(picture.resize((SIDE, SIDE), box=(left, top, left + side, top + side))) / 255
        samples.append({"input": ((pixels - mean) / deviation).transpose(2, 0, 1)[None].astype(np.float32)})
    return samples


def resnet50(photographs: list[Path]) -> tuple[Any, list[Samples]]:
    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    return model, [crops(path, model.default_cfg["mean"], model.default_cfg["std"]) for path in photographs]


def vit_b16(photographs: list[Path]) -> tuple[Any, list[Samples]]:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return export_models.Wrapped(model, lambda m, x: m(x).logits), [crops(path, 0.5, 0.5) for path in photographs]


def bert_base(_: list[Path]) -> tuple[Any, list[Samples]]:
    name = "google-bert/bert-base-uncased"
    texts = [" ".join(text.split()[10:]) for text in topics.values() if len(text) > 1000]
    ids = transformers.AutoTokenizer.from_pretrained(name)(texts, truncation=True, max_length=TOKENS)["input_ids"]
    model = export_models.Wrapped(transformers.AutoModel.from_pretrained(name), lambda m, x: m(x)[0])
    return model, [[{"ids": np.array([each])}] for each in ids if len(each) == TOKENS]


MODELS = {make.__name__: make for make in (resnet50, vit_b16, bert_base)}


def run_onnxruntime(model: Path, samples: Samples) -> Any:
    session = onnxruntime.InferenceSession(model)
    return np.array([session.run(None, sample)[0][0] for sample in samples])


def quantized_outputs(
    model: Path, calibration: Samples, tests: Samples, device: str | None
) -> Iterator[tuple[str, Any]]:
    cache = ingotrt.calibrate(model, calibration)
    for kind in "INT8", "FP8":
        engine = ingotrt.build(model, device=device, calibration=cache, int8=kind == "INT8", fp8=kind == "FP8")
        yield f"Ingot, {kind}", np.array([next(iter(engine.run(sample).values()))[0] for sample in tests])
    int8.quantize_on(model, calibration, model.with_name("quantized.onnx"))
    yield "ONNX Runtime, INT8", run_onnxruntime(model.with_name("quantized.onnx"), tests)


def compare(name: str, photographs: list[Path], device: str | None, folder: Path) -> Iterator[list[str]]:
    network, groups = MODELS[name](photographs)
    calibration, tests = (
        [x for i, group in enumerate(groups) if (i % 3 > 0) == side for x in group] for side in (0, 1)
    )
    feeds = {key: torch.from_numpy(x) for key, x in tests[0].items()}
    export_models.export(export_models.Case(network, [feeds]), folder, dynamo=False)
    want = run_onnxruntime(folder / "model.onnx", tests)
    for label, got in quantized_outputs(folder / "model.onnx", calibration, tests, device):
        cosines = low_precision.cosines(got, want)
        agreement = f"{np.mean(got.argmax(1) == want.argmax(1)):.3f}" if want.ndim == 2 else "-"
        yield [
            name,
            f"{len(calibration)}, {len(tests)}",
            label,
            agreement,
            f"{cosines.mean():.5f}",
            f"{cosines.min():.5f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("photographs", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--device", help="default: the GPU, if there is one")
    given = parser.parse_args()
    if len(given.photographs) < 2:
        parser.error("give at least two photographs")
    warnings.simplefilter("ignore")
    lines = [["Model", "Samples: calibration, test", "Quantiser", "Top-1 agreement", "Mean cosine", "Least cosine"]]
    for name in given.models:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            for line in compare(name, sorted(given.photographs), given.device, Path(scratch)):
                print(*line, sep="  ", flush=True)
                lines.append(line)
    print(f"\n{results.markdown_table(lines)}")


if __name__ == "__main__":
    main()
