"""Getting memory ready before a kernel needs it: waiting can cost more than the arithmetic."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from sphgeom.kernels.jit import intrinsic

from .memory import pointer

# NumPy asks Linux for huge pages from the same size.
_SMALLEST_BYTES = 2**22


@functools.cache
def _madvise() -> Callable[[int, int, int], int]:
    function = ctypes.CDLL(None).madvise
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return function


def prefer_huge_pages(fresh: Tensor) -> None:
    """For a dense tensor that has not been written yet. The system is free to refuse."""
    if sys.platform == "linux" and fresh.nbytes >= _SMALLEST_BYTES:
        skipped = -fresh.data_ptr() % mmap.PAGESIZE
        _madvise()(fresh.data_ptr() + skipped, fresh.nbytes - skipped, mmap.MADV_HUGEPAGE)


@intrinsic
def prefetch(_: Any, address: Any, index: Any) -> Any:
    """Starts to fetch a float's cache line. It is only a hint, so any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # To be read, to be kept in every level of cache, and as data.
        line = pointer(builder, values[0], values[1], ir.IntType(8))
        given = [line, *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, given)

    return types.void(types.int64, types.int64), lower
