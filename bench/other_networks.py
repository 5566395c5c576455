"""Networks of other kinds than the main workloads, which show whether speed carries over."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel


def unit(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activation: type[nn.Module] = nn.SiLU
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), activation()
    )


class SplitStage(nn.Module):
    """Half of the channels pass through residual blocks, and every block's result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class OneStageDetector(nn.Module):
    """Like a small YOLO: a backbone, pyramid pooling, a two-way neck, and boxes and classes at three scales."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = unit(3, 32, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(width // 2, width, 3, 2), SplitStage(width, width, depth))
            for width, depth in ((64, 1), (128, 2), (256, 2), (512, 1))
        )
        self.narrow, self.widen = unit(512, 256), unit(1024, 512)
        self.up = nn.ModuleList(SplitStage(3 * width, width, 1) for width in (256, 128))
        self.shrink = nn.ModuleList(unit(width, width, 3, 2) for width in (128, 256))
        self.down = nn.ModuleList(SplitStage(3 * width, 2 * width, 1) for width in (128, 256))
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, 128, 3), unit(128, 128, 3), nn.Conv2d(128, 84, 1)) for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.narrow(levels.pop())]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = [self.widen(torch.cat(pooled, 1))]
        for stage in self.up:
            coarse.append(stage(torch.cat([functional.interpolate(coarse[-1], scale_factor=2.0), levels.pop()], 1)))
        scales = [coarse.pop()]
        for shrink, stage in zip(self.shrink, self.down, strict=True):
            scales.append(stage(torch.cat([shrink(scales[-1]), coarse.pop()], 1)))
        found = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, scales, strict=True)], 2)
        return torch.cat([found[:, :4], found[:, 4:].sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = (32, 64, 128, 256, 512)

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, outputs, 3, 1, nn.ReLU), unit(outputs, outputs, 3, 1, nn.ReLU))

        self.down = nn.ModuleList(map(pair, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(pair(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: Tensor) -> Tensor:
        skipped: list[Tensor] = []
        for stage in self.down:
            skipped.append(stage(functional.max_pool2d(skipped[-1], 2) if skipped else image))
        x = skipped.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skipped.pop(), grow(x)], 1))
        return self.head(x)


class Decoder(nn.Module):
    """GPT-2 reading a prompt, and scoring the next token."""

    def __init__(self) -> None:
        super().__init__()
        self.gpt = GPT2LMHeadModel(GPT2Config(use_cache=False))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.gpt(input_ids=ids, attention_mask=mask, logits_to_keep=1).logits
