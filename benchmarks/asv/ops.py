"""The PyTorch ops, on the CPU: a tiny input, a usual one, and ten times that."""

import timm
import torch

from benchmarks.harness import scattered_boxes
from reprcnn import ops

HEIGHTS = [8, 126, 400]


def boxes_of(count, seed=0):
    return torch.tensor(scattered_boxes(count, seed), dtype=torch.float32)


def features(channels, height, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.randn(1, channels, height, 2 * height).contiguous(memory_format=layout)


class _ForwardAndBackward:
    """A subclass's `setup` calls `prepare` with the op and the tensors that get gradients."""

    timeout = 300

    def prepare(self, call, *leaves):
        self.call, self.leaves = call, [leaf.requires_grad_() for leaf in leaves]
        self.time_forward_and_backward()  # compiles

    def time_forward(self, *_):
        with torch.no_grad():
            self.call()

    def time_forward_and_backward(self, *_):
        output = self.call()
        torch.autograd.grad(output, self.leaves, torch.ones_like(output))

    def peakmem_forward_and_backward(self, *_):
        self.time_forward_and_backward()


class Conv(_ForwardAndBackward):
    params = (HEIGHTS, ["first", "dense", "grouped", "depthwise"], [False, True])
    param_names = ("height", "kind", "channels_last")

    def setup(self, height, kind, channels_last):
        channels = 3 if kind == "first" else 64
        groups = {"grouped": 8, "depthwise": 64}.get(kind, 1)
        input, weight = (
            features(channels, height, channels_last),
            torch.randn(64, channels // groups, 3, 3),
        )
        self.prepare(lambda: ops.sph_conv2d(input, weight, groups=groups), input, weight)


class Pool(_ForwardAndBackward):
    params = (HEIGHTS, ["sph_max_pool2d", "sph_avg_pool2d"], [False, True])
    param_names = ("height", "op", "channels_last")

    def setup(self, height, name, channels_last):
        input = features(64, height, channels_last)
        self.prepare(lambda: getattr(ops, name)(input, 3, 2), input)


class RoiPool(_ForwardAndBackward):
    params = (["image", "large image", "features"], [1, 50, 500])
    param_names = ("source", "boxes")

    def setup(self, source, count):
        channels, height, size = {
            "image": (3, 512, 112),
            "large image": (3, 1620, 112),
            "features": (256, 64, 7),
        }[source]
        input, boxes = features(channels, height, False), boxes_of(count)
        self.prepare(lambda: ops.reprojection_roi_pool(input, [boxes], size), input)


class Pairs(_ForwardAndBackward):
    params = (["paired_box_iou", "box_iou_loss"], [10, 100_000, 1_000_000])
    param_names = ("op", "pairs")

    def setup(self, name, count):
        pred = boxes_of(count)
        target = pred + 3
        self.prepare(lambda: getattr(ops, name)(pred, target), pred)


class Matrix(_ForwardAndBackward):
    params = (10, 1000, 3160)
    param_names = ("boxes",)

    def setup(self, count):
        a, b = boxes_of(count), boxes_of(count, seed=1)
        self.prepare(lambda: ops.box_iou(a, b), a)


class Suppression:
    params = (100, 10_000, 100_000)
    param_names = ("boxes",)

    def setup(self, count):
        self.boxes, self.scores = boxes_of(count), torch.linspace(0, 1, count)
        ops.nms(self.boxes[:2], self.scores[:2], 0.5)  # compiles

    def time_nms(self, _):
        ops.nms(self.boxes, self.scores, 0.5)

    def peakmem_nms(self, _):
        ops.nms(self.boxes, self.scores, 0.5)


class Conversion:
    params = ("test_resnet", "resnet18", "wide_resnet101_2")
    param_names = ("model",)

    def setup(self, name):
        self.model = timm.create_model(name, features_only=True)

    def time_to_spherical(self, _):
        ops.to_spherical(self.model)

    def peakmem_to_spherical(self, _):
        ops.to_spherical(self.model)
