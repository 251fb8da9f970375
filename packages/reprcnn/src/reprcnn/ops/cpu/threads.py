"""Running kernels on torch's own threads.

After each torch op its OpenMP workers spin for milliseconds, so a second pool would fight them for
the cores all through a network. `torch_parallel_for` is part of torch's stable C interface. It
calls compiled code here, so no worker waits for the GIL.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeAlias

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sphgeom.kernels.jit import inline, intrinsic, kernel

from .share import Share, release

Arguments = ParamSpec("Arguments")
Work: TypeAlias = Callable[Concatenate[Share, Arguments], None]

# About what each further thread adds to a job's time, if it runs a kernel and if it runs Python.
_SHARE_NANOSECONDS = 10_000
_PYTHON_SHARES = 4

_WORD = ir.IntType(64)
_SHARE = types.NamedUniTuple(types.int64, len(Share._fields), Share)


@functools.cache
def _parallel_for() -> int:
    """The address of `int32 (begin, end, grain, void callback(begin, end, job), job)`."""
    folder = Path(torch.__file__).parent / "lib"
    # On Windows a symbol is looked up in one library only; elsewhere, in its dependencies too.
    library = next(folder.glob("torch_cpu.dll"), torch._C.__file__)
    return ctypes.c_size_t.from_buffer(ctypes.CDLL(str(library)).torch_parallel_for).value


def thread_count(nanoseconds: float, most: int) -> int:
    """How many threads finish a job of roughly that cost soonest."""
    best = int(math.sqrt(nanoseconds / _SHARE_NANOSECONDS))
    return max(1, min(torch.get_num_threads(), most, best))


@inline
def own_range(share: Share, count: int) -> tuple[int, int]:
    """The start and stop of the share's even part of `range(count)`."""
    return share.number * count // share.total, (share.number + 1) * count // share.total


@inline
def two_ways(share: Share, parts: int) -> tuple[Share, Share]:
    """The same share of a job that is cut into `parts` one way, and as often as is left another."""
    return (
        Share(share.number % parts, parts, share.buffers),
        Share(share.number // parts, share.total // parts, share.buffers),
    )


def threaded(work: Work[Arguments]) -> Callable[Concatenate[int, Arguments], None]:
    """Makes a kernel that takes a count in place of `work`'s `Share`, and runs that many shares.

    Each thread takes the next share when it is free.
    """
    in_parallel = _parallel_loop(work)

    def launch(parallel_for: int, shares: int, arguments: tuple[Any, ...]) -> Any:
        return in_parallel(parallel_for, shares, arguments)

    # Its symbol and its cached code are `work`'s, or every launcher would be taken for the first.
    launch.__qualname__ = f"{work.__module__}.{work.__qualname__}"
    compiled: Any = kernel(launch)
    compiled._cache = vars(kernel(work))["_cache"]

    def run(shares: int, /, *arguments: Any, **_: Any) -> None:
        if compiled(_parallel_for(), shares, arguments):
            raise MemoryError("a kernel's threads could not get their working memory")

    return run


def _parallel_loop(work: Callable[..., None]) -> Callable[..., Any]:
    """An intrinsic that runs the shares of `work`, and says whether any failed."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiler: Any = numba.njit(error_model="numpy", _nrt=False, **wrappers)(work)

    def typer(_: Any, parallel_for: Any, shares: Any, arguments: Any) -> Any:
        compiled = compiler.get_compile_result(types.none(_SHARE, *arguments))

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([compiled.library])
            fields = [_WORD(0), _WORD(0), values[1], _borrowed(builder, arguments, values[2])]
            job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
            given = [_WORD(0), values[1], _WORD(1), _callback(context, builder, compiled, job), job]
            kind = ir.FunctionType(ir.IntType(32), [each.type for each in given])
            refused = builder.call(builder.inttoptr(values[0], kind.as_pointer()), given)
            failures = builder.extract_value(builder.load(job), 1)
            return builder.or_(builder.zext(refused, _WORD), failures)

        return types.int64(types.int64, types.int64, arguments), lower

    return intrinsic(typer)


def _callback(context: Any, caller: Any, compiled: Any, job: Any) -> Any:
    """Emits what each thread runs. A job is (shares taken, failures, shares, arguments)."""
    kind = ir.FunctionType(ir.VoidType(), [_WORD, _WORD, job.type])
    function = ir.Function(caller.module, kind, "run_shares")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    taken, failures, shares, arguments = (
        cgutils.gep_inbounds(builder, function.args[2], 0, field) for field in range(4)
    )
    buffers, total = cgutils.alloca_once_value(builder, _WORD(0)), builder.load(shares)
    with cgutils.for_range(builder, total) as loop:
        number = builder.atomic_rmw("add", taken, _WORD(1), "monotonic")
        with builder.if_then(builder.icmp_signed(">=", number, total)):
            loop.do_break()
        fields = [number, total, builder.ptrtoint(buffers, _WORD)]
        share = context.make_tuple(builder, _SHARE, fields)
        given = [share, *cgutils.unpack_tuple(builder, builder.load(arguments))]
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, given
        )
        builder.atomic_rmw("add", failures, builder.zext(status.is_error, _WORD), "monotonic")
        freeing = context.compile_subroutine(builder, release, types.none(_SHARE))
        context.call_internal_no_propagate(builder, freeing.fndesc, freeing.signature, [share])
    builder.ret_void()
    return function


def _borrowed(builder: Any, kind: Any, value: Any) -> Any:
    """`value` with no reference counts in its arrays, which every thread would be writing to."""
    if isinstance(kind, types.Array):
        return builder.insert_value(value, value.type.elements[0](None), 0)
    for index, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        inner = _borrowed(builder, part, builder.extract_value(value, index))
        value = builder.insert_value(value, inner, index)
    return value


_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.py_object)
_PythonLoop = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, _Callback, ctypes.py_object)
_CALLBACK = _Callback(lambda start, stop, run: run(start, stop))


def run_ranges(work: Callable[[int, int], object], count: int, nanoseconds: float) -> None:
    """Calls a Python function, `work(start, stop)`, on one part of `range(count)` a thread."""
    shares = thread_count(nanoseconds / _PYTHON_SHARES, count)
    # No exception can pass through C. A share that never reports was interrupted on its way in.
    errors: list[BaseException | None] = [KeyboardInterrupt()] * shares

    def run(first: int, last: int) -> None:
        try:
            work(first * count // shares, last * count // shares)
            errors[first:last] = [None] * (last - first)
        except BaseException as error:
            errors[first:last] = [error] * (last - first)

    if shares == 1:
        run(0, 1)
    elif _PythonLoop(_parallel_for())(0, shares, 1, _CALLBACK, run):
        raise RuntimeError("torch could not run a parallel loop")
    for error in errors:
        if error is not None:
            raise error
