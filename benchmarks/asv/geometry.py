"""Points, boxes and their overlap."""

import numpy as np

import sphgeom
from benchmarks.harness import scattered_boxes

from .calls import Calls

SIZE, VIEW = (2048, 4096), (170, 40, 90, 70, 10)
MATRIX = np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]])


class Points(Calls):
    calls = {
        "geodesic_distance": lambda p: sphgeom.geodesic_distance(p, p),
        "gnomonic": lambda p: sphgeom.gnomonic(p, (10, 20)),
        "inverse_gnomonic": lambda p: sphgeom.inverse_gnomonic(p, (10, 20)),
        "to_pixels": lambda p: sphgeom.to_pixels(p, SIZE),
        "from_pixels": lambda p: sphgeom.from_pixels(p, SIZE),
        "to_vectors, from_vectors": lambda p: sphgeom.from_vectors(sphgeom.to_vectors(p)),
        "wrap_longitude": lambda p: sphgeom.wrap_longitude(p),
        "rotation_matrix": lambda p: sphgeom.rotation_matrix(*p.T),
        "rotate_points": lambda p: sphgeom.rotate_points(p, MATRIX),
        "view_to_sphere": lambda p: sphgeom.view_to_sphere(p, VIEW, SIZE),
        "sphere_to_view": lambda p: sphgeom.sphere_to_view(p, VIEW, SIZE),
        "box_contains": lambda p: sphgeom.box_contains([VIEW] * 10, p),
        "fit_box": lambda p: sphgeom.fit_box(p / 4),
    }
    params = (list(calls), [1, 100_000, 1_000_000])

    def make_input(self, count):
        return scattered_boxes(count)[:, :2].copy()


class Boxes(Calls):
    calls = {
        "box_area": lambda b: sphgeom.box_area(b),
        "box_corners": lambda b: sphgeom.box_corners(b),
        "box_edges": lambda b: sphgeom.box_edges(b),
        "box_outlines": lambda b: sphgeom.box_outlines(b, SIZE),
        "rotate_boxes": lambda b: sphgeom.rotate_boxes(b, MATRIX),
        "boxes_to_view": lambda b: sphgeom.boxes_to_view(b, VIEW, SIZE),
        "boxes_from_view": lambda b: sphgeom.boxes_from_view(np.sort(b[:, :4]) + 180, VIEW, SIZE),
        "paired_box_iou": lambda b: sphgeom.paired_box_iou(b, b),
        "paired_box_intersection": lambda b: sphgeom.paired_box_intersection(b, b),
        "paired_sph_iou": lambda b: sphgeom.paired_sph_iou(b, b),
        "paired_pixel_iou": lambda b: sphgeom.paired_pixel_iou(b, b),
        "nms": lambda b: sphgeom.nms(b, b[:, 0] % 1, 0.5),
    }
    params = (list(calls), [1, 10_000, 100_000])

    def make_input(self, count):
        return scattered_boxes(count, fov=(2, 30))


class Matrices(Calls):
    calls = {
        "box_iou": lambda b: sphgeom.box_iou(b, b),
        "box_intersection": lambda b: sphgeom.box_intersection(b, b),
        "sph_iou": lambda b: sphgeom.sph_iou(b, b),
        "pixel_iou": lambda b: sphgeom.pixel_iou(b, b),
    }
    params = (list(calls), [1, 1000, 3160])

    def make_input(self, count):
        return scattered_boxes(count)


class Grids(Calls):
    calls = {
        "box_mask": lambda size: sphgeom.box_mask(VIEW, size),
        "conv_grid": lambda size: sphgeom.conv_grid(size),
        "conv_taps": lambda size: sphgeom.conv_taps(size),
        "cover_sphere": lambda size: sphgeom.cover_sphere(5000 / size[0], 1),
    }
    params = (list(calls), [64, 512, 1620])

    def make_input(self, height):
        return height, 2 * height


class Overheads(Calls):
    calls = {
        "rotation_angles": lambda _: sphgeom.rotation_angles(MATRIX),
        "set_num_threads": lambda _: sphgeom.set_num_threads(sphgeom.get_num_threads()),
        "thread_limit": lambda _: sphgeom.thread_limit(1)(sphgeom.get_num_threads)(),
        "run_in_chunks": lambda count: sphgeom.run_in_chunks(max, count, 1e6),
    }
    params = (list(calls), [16])

    def make_input(self, count):
        return count
