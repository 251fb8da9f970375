"""PSNet on 2 threads, against the literal pooling and against Faster R-CNN."""

from collections.abc import Iterator

import torch

from benchmarks.harness import Row
from benchmarks.psnet_work import speed_rows


def rows() -> Iterator[Row]:
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        yield from speed_rows(torch.device("cpu"))
    finally:
        torch.set_num_threads(before)
