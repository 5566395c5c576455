"""Writes a pretrained ResNet-18 as model.onnx and labels.txt, in the form that TAO exports. Needs timm and onnx."""

from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo

model = torch.nn.Sequential(timm.create_model("resnet18.a1_in1k", pretrained=True), torch.nn.Softmax(1)).eval()
torch.onnx.export(
    model,
    (torch.zeros(1, 3, 224, 224),),
    "model.onnx",
    input_names=["input_1"],
    output_names=["predictions"],
    dynamic_axes={"input_1": {0: "batch"}},
    dynamo=False,
)
names = ImageNetInfo().label_descriptions()
Path("labels.txt").write_text(";".join(name.split(",")[0] for name in names) + "\n", encoding="utf-8")
