"""TensorRT's plugin nodes, against plain statements of what they compute."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

from graphs import expected, random
from single_node import check_case, feeds_of, fixed, graph_of, integers, name_of, node

plugin = partial(node, domain="trt.plugins")


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def corners(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def overlap(a, b, extra):
    a, b = corners(a), corners(b)
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + extra, 0))
    return shared / (np.prod(a[2:] - a[:2] + extra) + np.prod(b[2:] - b[:2] + extra) - shared)


def suppress(candidates, threshold, *, agnostic=False, extra=0):
    """Candidates are (score, class, box)."""
    kept = []
    for score, label, box in sorted(candidates, key=lambda each: -each[0]):
        if all(overlap(box, other[2], extra) < threshold for other in kept if agnostic or other[1] == label):
            kept.append((score, label, box))
    return kept


def slots(images, count, no_class, class_type):
    padded = [(kept + [(0, no_class, np.zeros(4))] * count)[:count] for kept in images]
    columns = [[[each[i] for each in image] for image in padded] for i in (2, 0, 1)]
    totals = np.array([[min(len(kept), count)] for kept in images], np.int32)
    return [totals, *map(np.array, columns, (np.float32, np.float32, class_type))]


def efficient_nms(n, *, coding=0, anchors=False, **attributes):
    def decode(box, anchor):
        if anchor is not None and coding:
            box = np.concatenate([box[:2] * anchor[2:] + anchor[:2], anchor[2:] * np.exp(box[2:])])
        elif anchor is not None:
            box = corners(box) + corners(anchor)
        return np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]) if coding else box

    def rule(boxes, scores, priors=None):
        scores = 1 / (1 + np.exp(-scores)) if attributes.get("score_activation") else scores
        images = []
        for b in range(len(boxes)):
            candidates = [
                (score, c, decode(boxes[b, i], priors[0, i] if anchors else None))
                for (i, c), score in np.ndenumerate(scores[b])
                if score >= 0.6 and c != attributes.get("background_class")
            ]
            images.append(suppress(candidates, 0.3, agnostic=attributes.get("class_agnostic")))
        return slots(images, 13, 0, np.int32)

    inputs = [uniform(2, 2 * n, 4), uniform(2, 2 * n, 3), *([uniform(1, 2 * n, 4)] if anchors else [])]
    limits = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": 13}
    return plugin("EfficientNMS_TRT", *inputs, outputs=4, rule=rule, box_coding=coding, **limits, **attributes)


def batched_nms(n, op_type, *, shared, normalized):
    def rule(boxes, scores):
        images = []
        for b in range(len(boxes)):
            candidates = [
                (scores[b, i, c], c, boxes[b, i, 0 if shared else c])
                for c in (0, 2)
                for i in np.argsort(-scores[b, :, c])[:7]
                if scores[b, i, c] > 0.2
            ]
            images.append(suppress(candidates, 0.3, extra=not normalized))
        totals, boxes, *rest = slots(images, 6, -1, np.float32)
        return [totals if "Dynamic" in op_type else totals[:, 0], boxes.clip(0, 1) if normalized else boxes, *rest]

    boxes = uniform(2, 2 * n, 1 if shared else 3, 4) * (1.2 if normalized else 20)
    limits = {"topK": 7, "keepTopK": 6, "scoreThreshold": 0.2, "iouThreshold": 0.3, "backgroundLabelId": 1}
    options = {"shareLocation": shared, "numClasses": 3, "isNormalized": normalized, "clipBoxes": normalized}
    return plugin(op_type, boxes, uniform(2, 2 * n, 3), outputs=4, rule=rule, **limits, **options)


def bilinear(image, y, x):
    """`image` is [height, width, channel], and is 0 outside."""
    rows, columns = (np.maximum(1 - np.abs(np.arange(n) - at), 0) for n, at in zip(image.shape, (y, x), strict=False))
    return np.einsum("y,x,yxc->c", rows, columns, image)


def deformable_attention(n):
    def rule(values, sizes, starts, locations, weights):
        y = np.zeros((*weights.shape[:3], values.shape[3]), np.float32)
        for (b, q, m, level, p), weight in np.ndenumerate(weights):
            h, w = sizes[level]
            image = values[b, starts[level] : starts[level] + h * w, m].reshape(h, w, -1)
            y[b, q, m] += weight * bilinear(image, *(locations[b, q, m, level, p, ::-1] * (h, w) - 0.5))
        return [y]

    levels = np.array([[n, 4], [2, 3]], np.int32), np.array([0, 4 * n], np.int32)
    samples = uniform(2, n, 2, 2, 3, 2) * 1.4 - 0.2, random(2, n, 2, 2, 3)
    return plugin("MultiscaleDeformableAttnPlugin_TRT", random(2, 4 * n + 6, 2, 5), *levels, *samples, rule=rule)


def pyramid_roi_align(n, transform, ratio):
    def positions(low, high, size):
        reach = size - (transform < 0)
        count = ratio or max(1, math.ceil((high - low) * reach / 3))
        steps = np.arange(3)[:, None] + (np.arange(count) + 0.5 * (transform > 0)) / count
        return np.clip(
            low * reach - 0.5 * (transform == 2) + steps * (high - low) * reach / (3 - (transform < 0)), 0, size - 1
        )

    def rule(rois, *maps):
        y = np.zeros((*rois.shape[:2], 2, 3, 3), np.float32)
        for b, r in np.ndindex(rois.shape[:2]):
            x1, y1, x2, y2 = np.clip(corners(rois[b, r]), 0, [64, 48, 64, 48])
            image = maps[sum((x2 - x1) * (y2 - y1) > area for area in (64, 256, 1024))][b].transpose(1, 2, 0)
            rows, columns = positions(y1 / 48, y2 / 48, image.shape[0]), positions(x1 / 64, x2 / 64, image.shape[1])
            for i, j in np.ndindex(3, 3):
                y[b, r, :, i, j] = np.mean([bilinear(image, *at) for at in itertools.product(rows[i], columns[j])], 0)
        return [y]

    maps = [random(2, 2, 24 >> level, 32 >> level) for level in range(4)]
    options = {"roi_coords_transform": transform, "sampling_ratio": ratio, "image_size": [48, 64], "fpn_scale": 16}
    return plugin("PyramidROIAlign_TRT", uniform(2, n, 4) * 70, *maps, pooled_size=3, rule=rule, **options)


def same_as(make):
    """A rule that runs a standard operator on ONNX Runtime."""

    def rule(*inputs):
        standard = make(*inputs)
        return list(expected(graph_of(standard), feeds_of(standard)).values())

    return rule


SCALES, BIASES = [1.0, -2.0, 0.5, 3.0], [0.1, 0.2, -0.3, 0.0]

CASES = [
    efficient_nms,
    partial(efficient_nms, coding=1, background_class=0, score_activation=1),
    partial(efficient_nms, coding=1, anchors=True, class_agnostic=1),
    partial(efficient_nms, anchors=True),
    partial(batched_nms, op_type="BatchedNMSDynamic_TRT", shared=1, normalized=1),
    partial(batched_nms, op_type="BatchedNMS_TRT", shared=0, normalized=0),
    deformable_attention,
    partial(pyramid_roi_align, transform=2, ratio=0),
    partial(pyramid_roi_align, transform=0, ratio=2),
    partial(pyramid_roi_align, transform=-1, ratio=1),
    lambda n: plugin(
        "ModulatedDeformConv2d",
        *(random(1, 4, 2 * n, 4), random(1, 36, n, 2), random(1, 18, n, 2), fixed(random(6, 4, 3, 3, seed=1))),
        stride=[2, 2],
        padding=[1, 1],
        deformable_group=2,
        rule=same_as(
            lambda x, shifts, mask, w: node(
                "DeformConv", x, w, shifts, None, mask, strides=[2, 2], pads=[1] * 4, offset_group=2
            )
        ),
    ),
    lambda n: plugin(
        "ROIAlign_TRT",
        *(random(2, 3, 9, 7), np.sort(uniform(n, 4)) * 9, integers(0, 2, n, dtype=np.int32)),
        output_height=2,
        rule=same_as(lambda x, rois, images: node("RoiAlign", x, rois, images.astype(np.int64), output_height=2)),
    ),
    lambda n: plugin(
        "InstanceNormalization_TRT",
        random(2, 4, n, 3),
        scales=SCALES,
        bias=BIASES,
        rule=same_as(lambda x: node("InstanceNormalization", x, SCALES, BIASES)),
    ),
    lambda n: plugin(
        "GroupNormalizationPlugin",
        *(random(2, 4, n, 3), SCALES, BIASES),
        num_groups=2,
        rule=same_as(lambda *inputs: node("GroupNormalization", *inputs, num_groups=2)),
    ),
    lambda n: plugin(
        "ScatterElements",
        *(random(3, n), integers(0, 3, 4, n), random(4, n)),
        reduction="max",
        rule=same_as(lambda *inputs: node("ScatterElements", *inputs, reduction="max")),
    ),
]


@pytest.mark.devices("reference", "cpu", "gpu")
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_plugin(case, device):
    check_case(case, device)
