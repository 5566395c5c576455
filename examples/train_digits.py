"""Trains digits.onnx, a small convolutional classifier of 8x8 handwritten digits. Needs torch, onnx and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the
UCI Machine Learning Repository: 1,797 images, of which a fifth is held out here.
"""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

EPOCHS = 15
BATCH = 64


def convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)
    held_out, training = torch.randperm(len(images)).tensor_split([len(images) // 5])

    network = nn.Sequential(
        *convolution(1, 16), *convolution(16, 32), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(32 * 4 * 4, 10)
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=2e-3)
    for _ in range(EPOCHS):
        for batch in training[torch.randperm(len(training))].split(BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(images[batch]), labels[batch]))
            optimizer.step()

    classifier = nn.Sequential(network, nn.Softmax(dim=1)).eval()
    right = int((classifier(images[held_out]).argmax(dim=1) == labels[held_out]).sum())
    print(f"{right} of {len(held_out)} held-out digits are classified correctly")
    torch.onnx.export(
        classifier,
        (images[:1],),
        Path(__file__).with_name("digits.onnx"),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
