"""Checks pretrained models against ONNX Runtime, on one device and after crossing to the other.

    PYTHONPATH=build/python python tests/real_models.py [--device cpu] [--seeded]

It is not part of the test suite, since it downloads about 200 MB. It needs torch, timm, transformers, huggingface_hub
and scikit-learn, whose photograph of a temple is the image. `--seeded` needs no network: the same architectures get
random weights. `--classifier resnet18 --weights FILE` takes a state dict that was saved elsewhere.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import timm
import torch

import ingotrt
from graphs import expected

MINILM = dict(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
SENTENCE = "An engine is built once and then answers questions about sentences of any length, many at a time. "
BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def export(module, inputs, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), tuple(inputs.values()), path, input_names=list(inputs), dynamo=False, **options
        )
    return path


def photograph(path):
    from PIL import Image

    if path is None:
        from sklearn.datasets import load_sample_image

        picture = Image.fromarray(load_sample_image("china.jpg"))
    else:
        picture = Image.open(path).convert("RGB")
    return timm.data.create_transform(224)(picture)[None]


def engines(path, given):
    """Each engine to check, with a label and the least cosine that it must reach."""
    exact = ingotrt.build(path, device=given.device, tf32=False)
    yield "float32", exact, 0.9999
    if not exact.device.is_host:
        yield "TF32", ingotrt.build(path, device=given.device), 0.9999
        yield "float16", ingotrt.build(path, device=given.device, fp16=True), 0.999
        yield "built on the GPU, run on the CPU", ingotrt.load(exact.serialize(), device="cpu"), 0.9999
        saved = ingotrt.build(path, device="cpu", tf32=False).serialize()
        yield "built on the CPU, run on the GPU", ingotrt.load(saved, device=given.device), 0.9999


def least_cosine(got, want):
    got, want = got.astype(float), want.astype(float)
    return ((got * want).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(want, axis=-1)).min()


def check_classifier(given, folder):
    module = timm.create_model(f"{given.classifier}.a1_in1k", pretrained=not given.seeded and not given.weights)
    if given.weights:
        module.load_state_dict(torch.load(given.weights))
    image = photograph(given.image)
    path = export(module, {"image": image}, folder / "classifier.onnx", output_names=["logits"])
    want = expected(path, {"image": image.numpy()})["logits"]
    top_five = np.argsort(-want[0])[:5].tolist()
    for label, engine, bound in engines(path, given):
        got = engine.run([image])["logits"]
        classes, cosine = np.argsort(-got[0])[:5].tolist(), least_cosine(got, want)
        yield (
            f"{given.classifier}, {label}: top five {classes}, cosine {cosine:.7f}",
            classes == top_five and cosine >= bound,
        )


class Encoder(torch.nn.Module):
    def __init__(self):
        import transformers

        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(**MINILM, attn_implementation="eager"))

    def forward(self, *inputs):
        return self.bert(**dict(zip(BERT_INPUTS, inputs, strict=True))).last_hidden_state


def encoder_and_tokens(given, folder):
    if given.seeded:
        inputs = {name: torch.ones(2, 7, dtype=torch.int64) for name in BERT_INPUTS}
        axes = {name: {0: "batch", 1: "length"} for name in BERT_INPUTS}
        path = export(Encoder(), inputs, folder / "encoder.onnx", dynamic_axes=axes)
        return path, np.random.default_rng(0).integers(1000, 30000, 1000)
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), np.array(tokenizer.encode(SENTENCE * 50).ids)


def check_encoder(given, folder):
    path, tokens = encoder_and_tokens(given, folder)
    runs = []
    for batch, length in ((1, 2), (1, 16), (3, 37), (8, 128), (2, 512)):
        ids = np.stack([tokens[row : row + length] for row in range(batch)])
        mask = (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype(np.int64)
        feeds = dict(zip(BERT_INPUTS, (ids * mask, mask, 0 * mask), strict=True))
        runs.append((feeds, *expected(path, feeds).values()))
    for label, engine, bound in engines(path, given):
        cosine = min(least_cosine(*engine.run(feeds).values(), want) for feeds, want in runs)
        yield f"MiniLM, {label}: least cosine of any token, over {len(runs)} shapes, {cosine:.7f}", cosine >= bound


def main():
    checks = {"classifier": check_classifier, "encoder": check_encoder}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("--classifier", default="resnet50")
    parser.add_argument("--weights")
    parser.add_argument("--image", help="a photograph of your own")
    parser.add_argument("--only", choices=checks)
    given = parser.parse_args()
    torch.manual_seed(0)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in [given.only] if given.only else checks:
            for report, passed in checks[name](given, Path(folder)):
                print("ok    " if passed else "FAILED", report, flush=True)
                failures += not passed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
