"""A thread's share of a job, and the working memory that it takes."""

from typing import Any, NamedTuple, TypeAlias

from numba import types

from sphgeom.kernels.jit import inline, intrinsic

from .memory import CACHE_LINE, round_up

# A pointer to int64, which a kernel indexes like an array.
Integers: TypeAlias = Any
_INTEGERS = types.CPointer(types.int64)

# Python's own, which need no GIL and have the same names on every system.
_calloc = types.ExternalFunction("PyMem_RawCalloc", types.voidptr(types.intp, types.intp))
_free = types.ExternalFunction("PyMem_RawFree", types.void(types.voidptr))


class Share(NamedTuple):
    """One of `total`. At `buffers` is the address of its newest buffer, which holds the next's."""

    number: int
    total: int
    buffers: int


def _cast(source: Any, target: Any, instruction: str) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(target))

    return intrinsic(lambda _, value: (target(source), lower))


_as_address = _cast(types.voidptr, types.int64, "ptrtoint")
_as_pointer = _cast(types.int64, types.voidptr, "inttoptr")
_at = _cast(types.int64, _INTEGERS, "inttoptr")


@inline
def floats(share: Share, count: int) -> int:
    """The address of `count` zeros that start on a cache line, with room for a vector to overrun.

    They last until the share is done.
    """
    buffer: int = _as_address(_calloc(count + 4 * CACHE_LINE, 4))
    if buffer == 0:
        raise MemoryError
    _at(buffer)[0], _at(share.buffers)[0] = _at(share.buffers)[0], buffer
    return round_up(buffer + 8, 4 * CACHE_LINE)


@inline
def integers(share: Share, count: int) -> Integers:
    return _at(floats(share, 2 * count))


@inline
def release(share: Share) -> None:
    newest = _at(share.buffers)
    while newest[0] != 0:
        buffer = newest[0]
        newest[0] = _at(buffer)[0]
        _free(_as_pointer(buffer))
