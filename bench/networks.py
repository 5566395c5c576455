"""The benchmark's networks that no library provides, and wrappers that give the others plain tensor interfaces."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.ops import Conv2dNormActivation as ConvUnit
from transformers import BertConfig, BertModel

from .other_networks import Decoder, OneStageDetector, UNet


def face_classifier() -> nn.Module:
    """Six convolutions on a 48x48 image. There is so little work that launching it is most of the time."""
    layers: list[nn.Module] = []
    for narrow, wide in pairwise((1, 32, 64, 128)):
        layers += [ConvUnit(narrow, wide), ConvUnit(wide, wide), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 6 * 6, 384), nn.ReLU(), nn.Linear(384, 7))


class AggregationTree(nn.Module):
    """Two residual blocks whose results are concatenated, as in Deep Layer Aggregation (Yu et al., 2018)."""

    def __init__(self, inputs: int, outputs: int, joins_input: bool) -> None:
        super().__init__()
        self.joins_input = joins_input
        self.shrink = nn.MaxPool2d(2)
        self.shortcut = ConvUnit(inputs, outputs, 1, activation_layer=None)
        self.blocks = nn.ModuleList(
            nn.Sequential(ConvUnit(width, outputs, stride=stride), ConvUnit(outputs, outputs, activation_layer=None))
            for width, stride in ((inputs, 2), (outputs, 1))
        )
        self.merge = ConvUnit(2 * outputs + (inputs if joins_input else 0), outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        small = self.shrink(x)
        residual = self.shortcut(small)
        parts = [small] if self.joins_input else []
        for block in self.blocks:
            x = residual = torch.relu(block(x) + residual)
            parts.insert(0, x)
        return self.merge(torch.cat(parts, dim=1))


def camera_backbone() -> nn.Module:
    """Few channels at a high resolution, so memory traffic sets the time."""
    return nn.Sequential(
        nn.Conv2d(3, 3, kernel_size=1, groups=3),
        ConvUnit(3, 16, stride=2),
        ConvUnit(16, 16),
        ConvUnit(16, 32),
        AggregationTree(32, 48, joins_input=False),
        AggregationTree(48, 64, joins_input=True),
    )


WIDTH, HEADS, GRID = 192, 8, 14


def split_heads(tokens: Tensor) -> Tensor:
    return tokens.reshape(tokens.shape[0], GRID * GRID, HEADS, WIDTH // HEADS).transpose(1, 2)


class TokenAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project_out = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = map(split_heads, self.project_in(tokens).split(WIDTH, dim=-1))
        scores = queries @ keys.transpose(2, 3) / (WIDTH // HEADS) ** 0.5
        return tokens + self.project_out((scores.softmax(dim=-1) @ values).transpose(1, 2).flatten(2))


class ChannelAttention(nn.Module):
    """A feed-forward layer with a depthwise convolution inside, and a gate for each channel."""

    def __init__(self) -> None:
        super().__init__()
        hidden = 4 * WIDTH
        self.norm = nn.LayerNorm(WIDTH)
        self.to_queries = nn.Linear(WIDTH, WIDTH)
        self.expand = nn.Linear(WIDTH, hidden)
        self.spatial = nn.Sequential(nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden), nn.GELU(), nn.Flatten(2))
        self.contract = nn.Sequential(nn.Linear(hidden, WIDTH), nn.LayerNorm(WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.norm(tokens)
        queries = split_heads(self.to_queries(normal)).softmax(dim=2)
        prototype = split_heads(normal).softmax(dim=2).mean(dim=3, keepdim=True)
        gates = (queries.transpose(2, 3) @ prototype * GRID**2).sigmoid().reshape(-1, 1, WIDTH)
        image = self.expand(normal).transpose(1, 2).reshape(-1, 4 * WIDTH, GRID, GRID)
        return tokens + gates * self.contract(self.spatial(image).transpose(1, 2))


class HybridTransformer(nn.Module):
    """Two ConvNeXt stages, then eight blocks of the fully attentional kind (Zhou et al., 2022)."""

    def __init__(self) -> None:
        super().__init__()
        convnext = timm.models.ConvNeXt(depths=(3, 3, 1, 1), dims=(128, 256, 8, 8), ls_init_value=0.5)
        self.features = nn.Sequential(convnext.stem, convnext.stages[:2], nn.Conv2d(256, WIDTH, 2, 2), nn.Flatten(2))
        self.encoder = nn.Sequential(*(kind() for _ in range(8) for kind in (TokenAttention, ChannelAttention)))
        self.classify = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 20))

    def forward(self, image: Tensor) -> Tensor:
        return self.classify(self.encoder(self.features(image).transpose(1, 2)).mean(dim=1))


class FasterRcnn(nn.Module):
    """The whole detector for one image, from resizing to non-maximum suppression."""

    def __init__(self) -> None:
        super().__init__()
        self.detector = fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=4)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        result = self.detector([images[0]])[0]
        return result["boxes"], result["labels"], result["scores"]


class Bert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig(), add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


def create(name: str, example: list[Tensor]) -> nn.Module:
    """The network with seeded random weights, and batch statistics that suit inputs like `example`."""
    torch.manual_seed(1)
    own = {
        "emotion": face_classifier,
        "aggregation": camera_backbone,
        "fan": HybridTransformer,
        "faster_rcnn": FasterRcnn,
        "bert_base": Bert,
        "yolo": OneStageDetector,
        "unet": UNet,
        "gpt2": Decoder,
    }
    from_timm = {
        "efficientnet_b5": "tf_efficientnet_b5",
        "resnet50": "resnet50",
        "mobilenet_v3": "mobilenetv3_large_100",
        "vit_b16": "vit_base_patch16_224",
        "regnet": "regnety_016",
        "densenet": "densenet121",
        "swin": "swin_tiny_patch4_window7_224",
    }
    network = (own[name]() if name in own else timm.create_model(from_timm[name])).eval()
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            # With gains near 1, a deep untrained network magnifies rounding errors until no precision passes.
            norm.weight.uniform_(0.2, 0.6)
            norm.bias.normal_(0.3, 0.2)
            norm.train().momentum = 1
        if norms:
            network(*example)
    return network.eval()
