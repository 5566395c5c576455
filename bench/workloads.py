"""What is measured. A workload is a folder with model.onnx, inputs.npz and expected.npz, made on first use."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    item_shape: tuple[int, ...]  # of an image, or the length of a sentence
    opset: int
    gpu_batches: tuple[int, ...] = (1, 32)
    batch: int = 1  # on the CPU, and in the files
    is_static: bool = False
    is_main: bool = True  # the others are run only by name
    outputs: tuple[str, ...] = ("output",)

    @property
    def is_detector(self) -> bool:
        return "boxes" in self.outputs


WORKLOADS = {
    "emotion": Workload((1, 48, 48), 9, (1,), is_static=True),
    "aggregation": Workload((3, 352, 640), 13, (8,), batch=8),
    "efficientnet_b5": Workload((3, 480, 640), 11, (1, 8)),
    "fan": Workload((3, 224, 224), 13),
    "faster_rcnn": Workload((1, 256, 256), 12, (1,), is_static=True, outputs=("boxes", "labels", "scores")),
    "resnet50": Workload((3, 224, 224), 17),
    "mobilenet_v3": Workload((3, 224, 224), 17),
    "vit_b16": Workload((3, 224, 224), 17),
    "bert_base": Workload((128,), 17),
    "regnet": Workload((3, 256, 256), 17, (1, 64), is_main=False),
    "densenet": Workload((3, 288, 288), 17, (4, 64), is_main=False),
    "swin": Workload((3, 224, 224), 17, (1, 64), is_main=False),
    "yolo": Workload((3, 640, 640), 17, (1, 4), is_main=False),
    "unet": Workload((3, 384, 512), 17, (1, 4), is_main=False),
    "gpt2": Workload((256,), 17, (1, 4), is_main=False),
}


# Networks of unseen_networks.py, with fixed shapes. They run on the CPU only.
UNSEEN_SETS = {
    "unseen1": [
        "inception_v3",
        "ghostnet",
        "ssd_vgg",
        "fcos",
        "fcn",
        "lstm_tagger",
        "text_reader",
        "conformer",
        "vocoder",
        "qwen_step",
    ],
    "unseen2": [
        "resnext",
        "mnasnet",
        "retinanet",
        "yolos",
        "linknet",
        "lstm_language",
        "keyword_spotter",
        "quartznet",
        "speech_encoder",
        "pythia_step",
    ],
}


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    inputs: Arrays
    expected: Arrays

    @property
    def batch(self) -> int:
        return len(next(iter(self.inputs.values())))

    def error_of(self, outputs: list[Any]) -> float:
        """The largest relative L2 error of any output; for a detector, the share of its boxes that is missed."""
        if "boxes" in self.expected:
            return _share_missed(outputs[0].astype(float), self.expected["boxes"])
        pairs = zip(outputs, self.expected.values(), strict=True)
        return float(np.max([np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want) for got, want in pairs]))


def _share_missed(got: Any, expected: Any) -> float:
    """Rounding reorders boxes whose scores nearly tie, so each is matched with the nearest one."""
    if len(got) == 0:
        return 1.0
    distances = np.abs(expected[:, None] - got[None]).max(axis=2).min(axis=1)
    return float(np.mean(distances > 0.05 * (expected[:, 2:] - expected[:, :2]).max(axis=1)))


def random_inputs(workload: Workload, batch: int) -> Arrays:
    generator = np.random.default_rng(batch)
    shape = (batch, *workload.item_shape)
    if len(shape) == 2:
        return {"ids": generator.integers(30000, size=shape), "mask": (np.indices(shape)[1] < 100).astype(np.int64)}
    # Waves under the noise give the network some structure to respond to.
    rows, columns = np.indices(shape[2:]) / shape[-1]
    across, down, phase = generator.uniform(0, 12, (3, *shape[:2], 1, 1))
    waves = 0.5 + 0.4 * np.sin(across * columns + down * rows + phase)
    return {"image": (waves + generator.uniform(-0.1, 0.1, shape)).astype(np.float32)}


def create_network(name: str) -> Any:
    import torch

    from . import networks

    return networks.create(name, [torch.from_numpy(x) for x in random_inputs(WORKLOADS[name], 4).values()])


def _export(name: str, folder: Path) -> None:
    import onnxruntime
    import torch

    torch.set_num_threads(2)  # several exports run side by side
    settings: dict[str, Any] = {"opset_version": 17}
    if workload := WORKLOADS.get(name):
        network, inputs = create_network(name), random_inputs(workload, workload.batch)
        axes = {} if workload.is_static else {key: {0: "batch"} for key in (*inputs, *workload.outputs)}
        settings = {"opset_version": workload.opset, "output_names": list(workload.outputs), "dynamic_axes": axes}
    else:
        from . import unseen_networks

        network, tensors = unseen_networks.create(name)
        inputs = {f"input{index}": x.numpy() for index, x in enumerate(tensors)}
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments = tuple(map(torch.from_numpy, inputs.values()))
        torch.onnx.export(network, arguments, folder / "model.onnx", input_names=list(inputs), dynamo=False, **settings)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **dict(zip(names, session.run(None, inputs), strict=True)))


def export_if_missing(name: str, models: Path) -> None:
    if not (models / name / "expected.npz").exists():
        print(f"Exporting {name} to {models / name}", flush=True)
        _export(name, models / name)


def load_case(name: str, models: Path, batch: int | None = None) -> Case:
    """For another batch size, the stored items are repeated."""
    export_if_missing(name, models)
    folder = models / name
    case = Case(
        name, folder / "model.onnx", *(dict(np.load(folder / f"{kind}.npz")) for kind in ("inputs", "expected"))
    )
    if batch is None or batch == case.batch:
        return case
    items = np.arange(batch) % case.batch
    return Case(
        name, case.model, *({key: x[items] for key, x in side.items()} for side in (case.inputs, case.expected))
    )
