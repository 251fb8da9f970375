"""A matrix product for tiles that are already in cache.

A BLAS would copy each tile again into its own layout, and could only be called from Python, one
tile at a time under the GIL. This one keeps a block of the product in registers, as they all do.
"""

from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from sphgeom.kernels.jit import inline, intrinsic, kernel
from sphgeom.kernels.vector import LANES, lane_numbers

from .memory import CACHE_LINE, FLOAT, advance, padded_stride, pointer
from .share import Share, floats

# A block is 6 rows of a panel: 12 registers of AVX2 or AVX-512, or 24 of NEON.
BLOCK_ROWS = 6
PANEL = 32 if binding.get_host_cpu_features().get("avx512f") else 16
# This much of a panel stays in the first-level cache, and this many rows of `left` in the second.
DEPTH = 288
_ROWS = 32 * BLOCK_ROWS


class Matrix(NamedTuple):
    """Rows of consecutive floats, `stride` apart."""

    address: int
    stride: int


@inline
def make_tile(share: Share, rows: int, columns: int) -> Matrix:
    """A matrix with room for a last block of rows, and each row's last vector, to overrun."""
    stride = padded_stride(columns + CACHE_LINE)
    return Matrix(floats(share, (rows + LANES) * stride), stride)


def _block_product(height: int, width: int) -> Any:
    """An intrinsic for a block of `out = left @ right + base`."""

    def typer(_: Any, left: Any, right: Any, base: Any, out: Any, depth: Any, step: Any) -> Any:
        return types.void(left, right, base, out, types.int64, types.int64), lower

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(FLOAT, width)
        left, right, base, out = (cgutils.unpack_tuple(builder, value) for value in values[:4])
        integer = values[4].type
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{width}f32"
        )

        def row_of(matrix: Any, row: Any, kind: Any = vector) -> Any:
            return pointer(builder, matrix[0], builder.mul(matrix[1], row), kind)

        rows = [integer(row) for row in range(height)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        factors = [row_of(left, row, FLOAT) for row in rows]
        with cgutils.for_range(builder, values[4]) as loop:
            panel_row = builder.load(row_of(right, loop.index), align=4, typ=vector)
            column = builder.mul(loop.index, values[5])
            for total, first in zip(sums, factors, strict=True):
                factor = builder.load(builder.gep(first, [column]), typ=FLOAT)
                spread = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
                spread = builder.shuffle_vector(spread, spread, lane_numbers([0] * width))
                terms = [spread, panel_row, builder.load(total)]
                builder.store(builder.call(multiply_add, terms), total)
        for total, row in zip(sums, rows, strict=True):
            added = builder.load(row_of(base, row), align=4, typ=vector)
            builder.store(builder.fadd(builder.load(total), added), row_of(out, row), align=4)

    typer.__name__ = f"block_product_{height}_{width}"
    return intrinsic(typer)


_whole_panel, _short_panel = _block_product(BLOCK_ROWS, PANEL), _block_product(4, PANEL)
_two_vectors, _one_vector = _block_product(BLOCK_ROWS, 2 * LANES), _block_product(BLOCK_ROWS, LANES)


@inline
def is_whole(rows: int, columns: int) -> bool:
    """Whether `matmul` writes a product of that shape with no overrun."""
    if columns % PANEL == 0:
        return rows % 2 == 0 and rows % _ROWS != 2
    return rows % BLOCK_ROWS == 0 and columns % LANES == 0


@kernel
def matmul(
    left: Matrix,
    left_step: int,
    right: Matrix,
    panel_stride: int,
    base: Matrix,
    out: Matrix,
    rows: int,
    columns: int,
    depth: int,
) -> None:
    """`out = left @ right + base`, overrunning to whole blocks and vectors.

    The columns of `left` are `left_step` apart. `right` is in panels of `PANEL` columns,
    `panel_stride` apart. `base` may be `out`, or one row with a stride of 0.
    """
    for done in range(0, depth, DEPTH):
        span = min(DEPTH, depth - done)
        for top in range(0, rows, _ROWS):
            column = 0
            while column < columns:
                remaining = columns - column
                width = PANEL if remaining > PANEL - LANES else LANES * (1 + (remaining > LANES))
                start = column // PANEL * panel_stride + column % PANEL + done * right.stride
                panel = Matrix(advance(right.address, start), right.stride)
                row, bottom = top, min(top + _ROWS, rows)
                while row < bottom:
                    short = width == PANEL and (bottom - row <= 4 or bottom - row == 8)
                    first = advance(left.address, row * left.stride + done * left_step)
                    factors = Matrix(first, left.stride)
                    added = Matrix(advance(base.address, row * base.stride + column), base.stride)
                    block = Matrix(advance(out.address, row * out.stride + column), out.stride)
                    if short:
                        _short_panel(factors, panel, added, block, span, left_step)
                    elif width == PANEL:
                        _whole_panel(factors, panel, added, block, span, left_step)
                    elif width == LANES:
                        _one_vector(factors, panel, added, block, span, left_step)
                    else:
                        _two_vectors(factors, panel, added, block, span, left_step)
                    row += 4 if short else BLOCK_ROWS
                column += width
        base = out
