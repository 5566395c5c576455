"""Exports published models and well-known architectures to ONNX, for check_models.py.

    python bench/export_models.py FOLDER [NAME ...]

Each model gets a folder with model.onnx and inputs_N.npz. Models written in PyTorch are exported twice: NAME by the
TorchScript exporter, and NAME_dynamo by the newer one. Those not from Hugging Face have seeded weights.
"""

import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

Feeds = dict[str, torch.Tensor]


@dataclass
class Case:
    module: torch.nn.Module
    runs: list[Feeds]
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)


class Wrapped(torch.nn.Module):
    """Gives a model positional inputs and a flat tuple of outputs."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


def images(model: torch.nn.Module, *sizes: tuple[int, ...]) -> Case:
    axes = {axis: f"axis{axis}" for axis in range(len(sizes[0])) if len({size[axis] for size in sizes}) > 1}
    return Case(model, [{"input": torch.randn(size)} for size in sizes], {"input": axes})


def tokens(model: torch.nn.Module) -> Case:
    runs = [
        {"ids": torch.randint(5, 900, size), "mask": torch.ones(size, dtype=torch.int64)} for size in ((2, 64), (3, 7))
    ]
    runs[1]["mask"][1, 4:] = 0
    axes = {0: "batch", 1: "length"}
    wrapped = Wrapped(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0])
    return Case(wrapped, runs, {"ids": axes, "mask": axes})


def detr() -> Case:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return images(Wrapped(model, lambda m, x: m(x)[:2]), (1, 3, 480, 640), (1, 3, 333, 250))


def dinov2() -> Case:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return images(Wrapped(model, lambda m, x: m(x)[:2]), (2, 3, 224, 224), (1, 3, 224, 224))


def decode_step(model: Any, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    positions = (mask.cumsum(1) - 1)[:, past[0].shape[2] :]
    result = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
    return (result.logits, *(each for layer in result.past_key_values.layers for each in (layer.keys, layer.values)))


def decoder(model: Any, layers: int, heads: int, depth: int) -> Case:
    """A prompt and twenty greedy steps. The first run, which the exporters trace, has several old and new tokens."""
    names = [f"past{index}" for index in range(2 * layers)]
    module = Wrapped(model, decode_step).eval()
    runs = []
    ids, past = torch.randint(5, 900, (1, 6)), [torch.randn(1, heads, 3, depth) for _ in names]
    for step in range(22):
        if step == 1:
            ids, past = torch.randint(5, 900, (1, 9)), [torch.zeros(1, heads, 0, depth) for _ in names]
        mask = torch.ones(1, ids.shape[1] + past[0].shape[2], dtype=torch.int64)
        runs.append({"ids": ids, "mask": mask, **dict(zip(names, past, strict=True))})
        logits, *past = module(ids, mask, *past)
        ids = logits[:, -1:].argmax(-1)
    return Case(module, runs, {"ids": {1: "new"}, "mask": {1: "total"}, **{name: {2: "old"} for name in names}})


def distilgpt2() -> Case:
    return decoder(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), 6, 12, 64)


def llama() -> Case:
    sizes = {"hidden_size": 512, "intermediate_size": 1376, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=4000, num_hidden_layers=4, **sizes)
    return decoder(transformers.LlamaForCausalLM(config), 4, 2, 64)


def whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_decoder() -> Case:
    def call(model: Any, ids: torch.Tensor, audio: torch.Tensor) -> Any:
        hidden = model.model.decoder(ids, torch.ones_like(ids), encoder_hidden_states=audio, use_cache=False)[0]
        return model.proj_out(hidden)

    runs = [{"ids": torch.randint(0, 50000, (1, length)), "audio": torch.randn(1, 1500, 384)} for length in (12, 1)]
    return Case(Wrapped(whisper(), call), runs, {"ids": {1: "length"}})


def first_output(model: torch.nn.Module) -> Wrapped:
    return Wrapped(model, lambda m, x: m(x)[0])


def from_timm(name: str, size: int = 224) -> Case:
    return images(timm.create_model(name), (2, 3, size, size), (1, 3, size, size))


def fitted(model: torch.nn.Module) -> torch.nn.Module:
    """With their first statistics, batch norms let a deep network's outputs all but forget its input."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.normal_(module.bias, 0.3, 0.2)
            module.momentum = 1.0
    model.train()(torch.randn(4, 3, 128, 128))
    return model


def raft() -> Case:
    module = Wrapped(torchvision.models.optical_flow.raft_small(), lambda m, a, b: m(a, b, num_flow_updates=3)[-1])
    return Case(module, [{name: torch.randn(1, 3, 128, 160) for name in ("before", "after")}])


def deeplab() -> Case:
    model = fitted(torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None))
    return images(Wrapped(model, lambda m, x: m(x)["out"]), (1, 3, 320, 320), (1, 3, 201, 263))


CASES: dict[str, Callable[[], Case]] = {
    "detr": detr,
    "dinov2": dinov2,
    "distilgpt2": distilgpt2,
    "whisper_encoder": lambda: images(first_output(whisper().model.encoder), (1, 80, 3000)),
    "whisper_decoder": whisper_decoder,
    "convnext": partial(from_timm, "convnextv2_nano"),
    "swin": partial(from_timm, "swin_tiny_patch4_window7_224"),
    "densenet": partial(from_timm, "densenet121"),
    "mobilevit": partial(from_timm, "mobilevit_xs", 256),
    "resnetv2_gn": partial(from_timm, "resnetv2_50d_gn"),
    "shufflenet": lambda: images(fitted(torchvision.models.shufflenet_v2_x1_0()), (2, 3, 224, 224), (1, 3, 224, 224)),
    "r2plus1d": lambda: images(torchvision.models.video.r2plus1d_18(), (1, 3, 8, 56, 56)),
    "deeplab": deeplab,
    "raft": raft,
    "llama": llama,
    "t5_encoder": lambda: tokens(transformers.T5EncoderModel(transformers.T5Config(vocab_size=1000, use_cache=False))),
    "deberta": lambda: tokens(
        transformers.DebertaV2Model(
            transformers.DebertaV2Config(
                vocab_size=1000,
                hidden_size=384,
                num_hidden_layers=3,
                num_attention_heads=6,
                intermediate_size=1536,
                relative_attention=True,
                position_buckets=64,
                pos_att_type=["p2c", "c2p"],
            )
        )
    ),
    "segformer": lambda: images(
        first_output(transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig())),
        (1, 3, 256, 256),
        (1, 3, 160, 224),
    ),
    "wav2vec2": lambda: images(
        first_output(transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(num_hidden_layers=2))),
        (1, 32000),
        (1, 9001),
    ),
}


def minilm_runs() -> Iterator[Feeds]:
    for size in ((2, 64), (1, 9)):
        ones = torch.ones(size, dtype=torch.int64)
        yield {"input_ids": torch.randint(1000, 20000, size), "attention_mask": ones, "token_type_ids": 0 * ones}


def piper_runs() -> Iterator[Feeds]:
    for length in (41, 12):
        without_noise = torch.tensor([0.0, 1.0, 0.0])
        yield {
            "input": torch.randint(1, 100, (1, length)),
            "input_lengths": torch.tensor([length]),
            "scales": without_noise,
        }


PUBLISHED: dict[str, tuple[str, str, Callable[[], Iterator[Feeds]]]] = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", minilm_runs),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", minilm_runs),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", piper_runs),
}


def save_runs(folder: Path, runs: list[Feeds]) -> None:
    for index, feeds in enumerate(runs):
        np.savez(folder / f"inputs_{index}.npz", **{name: value.numpy() for name, value in feeds.items()})


def export(case: Case, folder: Path, dynamo: bool) -> None:
    feeds = case.runs[0]
    options: dict[str, Any] = {"dynamic_axes": case.dynamic, "opset_version": 17}
    if dynamo:
        shapes = tuple(dict.fromkeys(case.dynamic.get(name, {}), torch.export.Dim.AUTO) for name in feeds)
        options = {"dynamic_shapes": (shapes,) if isinstance(case.module, Wrapped) else shapes, "verbose": False}
    folder.mkdir(parents=True, exist_ok=True)
    inputs = tuple(feeds.values())
    torch.onnx.export(
        case.module.eval(), inputs, folder / "model.onnx", input_names=list(feeds), dynamo=dynamo, **options
    )
    save_runs(folder, case.runs)


def make(root: Path, name: str) -> None:
    torch.manual_seed(0)
    if name in PUBLISHED:
        repository, file, runs = PUBLISHED[name]
        (root / name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download(repository, file), root / name / "model.onnx")
        save_runs(root / name, list(runs()))
        return
    case = CASES[name]()
    for folder, dynamo in ((root / name, False), (root / f"{name}_dynamo", True)):
        try:
            export(case, folder, dynamo)
        except RuntimeError as error:
            shutil.rmtree(folder)
            print(f"{folder.name}: PyTorch cannot export it: {str(error).strip().splitlines()[0]}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with torch.no_grad():
        for each in sys.argv[2:] or [*PUBLISHED, *CASES]:
            make(Path(sys.argv[1]), each)
