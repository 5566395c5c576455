"""Two sets of ten networks, which show whether the CPU's speed carries over to models that it was not tuned for.

Weights are seeded random numbers.
"""

from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn
from torchvision.models import detection, segmentation
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from .export_models import Wrapped, decode_step, first_output, fitted
from .other_networks import unit

Example = tuple[nn.Module, list[Tensor]]


def classifier(name: str, size: int) -> Example:
    return fitted(timm.create_model(name)), [torch.randn(1, 3, size, size)]


def dense_predictions(model: nn.Module, size: int) -> Example:
    """A detector up to its boxes and scores: with random weights, what suppression keeps is a matter of rounding."""
    heads = Wrapped(model, lambda m, x: tuple(m.head(list(m.backbone(x).values())).values()))
    return heads, [torch.randn(1, 3, size, size)]


def pyramid() -> Any:
    return fitted(resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d))


def segmenter(model: nn.Module, height: int, width: int) -> Example:
    return Wrapped(fitted(model), lambda m, x: m(x)["out"]), [torch.randn(1, 3, height, width)]


def one_token(model: Any, heads: int, depth: int, old_tokens: int) -> Example:
    past = [torch.randn(1, heads, old_tokens, depth) for _ in range(2 * model.config.num_hidden_layers)]
    return Wrapped(model, decode_step), [torch.tensor([[17]]), torch.ones(1, old_tokens + 1, dtype=torch.int64), *past]


class Recurrent(nn.Module):
    """Turns its input into a sequence, and scores each step."""

    def __init__(self, front: nn.Module, cells: nn.RNNBase, classes: int) -> None:
        super().__init__()
        self.front, self.cells = front, cells
        self.head = nn.Linear(cells.hidden_size * (2 if cells.bidirectional else 1), classes)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.cells(self.front(x))[0])


def word_model(batch: int, length: int, width: int, classes: int, bidirectional: bool) -> Example:
    cells = nn.LSTM(width, width, 2, batch_first=True, bidirectional=bidirectional)
    return Recurrent(nn.Embedding(5000, width), cells, classes), [torch.randint(5000, (batch, length))]


def text_reader() -> Example:
    layers: list[nn.Module] = []
    for inputs, outputs, pool in ((3, 32, (2, 2)), (32, 64, (2, 2)), (64, 128, (2, 1)), (128, 128, (4, 1))):
        layers += [unit(inputs, outputs, 3, 1, nn.ReLU), nn.MaxPool2d(pool)]
    columns = Wrapped(fitted(nn.Sequential(*layers)), lambda m, x: m(x).squeeze(2).transpose(1, 2))
    cells = nn.GRU(128, 128, 2, batch_first=True, bidirectional=True)
    return Recurrent(columns, cells, 97), [torch.randn(1, 3, 32, 256)]


def keyword_spotter() -> Example:
    return Recurrent(nn.Linear(40, 96), nn.GRU(96, 96, 2, batch_first=True), 12), [torch.randn(1, 49, 40)]


def conformer() -> Example:
    config = transformers.Wav2Vec2ConformerConfig(
        hidden_size=256, num_hidden_layers=6, num_attention_heads=4, intermediate_size=1024, conv_dim=(128,) * 7
    )
    return first_output(transformers.Wav2Vec2ConformerModel(config)), [torch.randn(1, 64000)]


def vocoder() -> Example:
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=256, initializer_range=0.03)
    return transformers.SpeechT5HifiGan(config), [torch.randn(1, 64, 80)]


def quartznet() -> Example:
    layers: list[nn.Module] = [nn.Conv1d(64, 256, 33, 2, 16)]
    for taps in (33, 39, 51, 63, 75):
        for _ in range(3):
            layers += [nn.Conv1d(256, 256, taps, 1, taps // 2, groups=256), nn.Conv1d(256, 256, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv1d(256, 29, 1), nn.LogSoftmax(1)), [torch.randn(1, 64, 800)]


def speech_encoder() -> Example:
    model = transformers.Speech2TextModel(transformers.Speech2TextConfig(decoder_layers=1))
    return first_output(model.encoder), [torch.randn(1, 600, 80)]


def yolos() -> Example:
    sizes = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768, "image_size": [416, 416]}
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(**sizes))
    return Wrapped(model, lambda m, x: m(x)[:2]), [torch.randn(1, 3, 416, 416)]


class LinkNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4))
        self.decoders = nn.ModuleList(
            nn.Sequential(
                unit(inputs, inputs // 4, 1, 1, nn.ReLU),
                nn.ConvTranspose2d(inputs // 4, inputs // 4, 3, 2, 1, 1),
                nn.ReLU(),
                unit(inputs // 4, outputs, 1, 1, nn.ReLU),
            )
            for inputs, outputs in ((512, 256), (256, 128), (128, 64), (64, 32))
        )
        self.head = nn.ConvTranspose2d(32, 8, 4, 2, 1)

    def forward(self, image: Tensor) -> Any:
        *skipped, x = self.encoder(image)
        for decoder in self.decoders:
            x = decoder(x) + skipped.pop() if skipped else decoder(x)
        return self.head(x)


def qwen() -> Example:
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.Qwen2Config(vocab_size=16000, num_hidden_layers=10, **sizes)
    return one_token(transformers.Qwen2ForCausalLM(config), 3, 64, 255)


def pythia() -> Example:
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    config = transformers.GPTNeoXConfig(vocab_size=20000, num_hidden_layers=6, **sizes)
    return one_token(transformers.GPTNeoXForCausalLM(config), 8, 64, 100)


NETWORKS: dict[str, Callable[[], Example]] = {
    "inception_v3": lambda: classifier("inception_v3", 299),
    "ghostnet": lambda: classifier("ghostnet_100", 128),
    "ssd_vgg": lambda: dense_predictions(detection.ssd300_vgg16(weights_backbone=None), 300),
    "fcos": lambda: dense_predictions(detection.FCOS(pyramid(), 20), 256),
    "fcn": lambda: segmenter(segmentation.fcn_resnet50(weights_backbone=None), 256, 320),
    "lstm_tagger": lambda: word_model(1, 64, 256, 17, bidirectional=True),
    "text_reader": text_reader,
    "conformer": conformer,
    "vocoder": vocoder,
    "qwen_step": qwen,
    "resnext": lambda: classifier("resnext50_32x4d", 224),
    "mnasnet": lambda: classifier("mnasnet_100", 96),
    "retinanet": lambda: dense_predictions(detection.RetinaNet(pyramid(), 20), 320),
    "yolos": yolos,
    "linknet": lambda: (fitted(LinkNet()), [torch.randn(1, 3, 512, 1024)]),
    "lstm_language": lambda: word_model(8, 35, 400, 5000, bidirectional=False),
    "keyword_spotter": keyword_spotter,
    "quartznet": quartznet,
    "speech_encoder": speech_encoder,
    "pythia_step": pythia,
}


def create(name: str) -> Example:
    torch.manual_seed(0)
    with torch.no_grad():
        network, inputs = NETWORKS[name]()
    return network.eval(), inputs
