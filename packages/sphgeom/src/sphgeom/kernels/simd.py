"""The namespace of vector operations: what a kernel passes to a formula as `xp`."""

from .jit import inline
from .memory import (
    gather,
    gather_at,
    gather_four_at,
    load,
    scatter,
    store,
    store_interleaved_at,
    store_lane_at,
    store_triples_at,
)
from .trig import atan2, sincos, sine
from .vector import (
    LANES,
    Lanes,
    arange,
    astype,
    bits,
    ceil,
    copysign,
    floor,
    full_like,
    has_dtype,
    lane,
    largest,
    maximum,
    minimum,
    polynomial,
    reinterpret,
    reverse,
    round,
    splat,
    sqrt,
    where,
)

__all__ = [
    "LANES",
    "Lanes",
    "arange",
    "astype",
    "atan2",
    "bits",
    "ceil",
    "copysign",
    "floor",
    "full_like",
    "gather",
    "gather_at",
    "gather_four_at",
    "has_dtype",
    "lane",
    "largest",
    "load",
    "maximum",
    "minimum",
    "polynomial",
    "reinterpret",
    "reverse",
    "round",
    "rows_from",
    "scatter",
    "sincos",
    "sine",
    "splat",
    "sqrt",
    "store",
    "store_interleaved_at",
    "store_lane_at",
    "store_triples_at",
    "where",
]


@inline
def rows_from(start: int, stop: int) -> Lanes:
    """The next `LANES` row numbers. Past `stop` the last row repeats, so no loop needs a tail."""
    return minimum(start + arange(), stop - 1)
