"""MATLAB's level 5 files (`save -v6` and `-v7`), as far as labels need them.

SciPy's reader trusts a file's tags, and one damaged byte can end the process.
"""

import math
import struct
import zlib
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

_HEADER, _MOST_BYTES = 128, 16_000_000
# The types of data element.
_NUMBERS = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_MATRIX, _COMPRESSED = 14, 15
_UNICODE = {16: "utf-8", 17: "utf-16-{}", 18: "utf-32-{}"}
# The classes of matrix.
_CELL, _STRUCT, _CHAR, _NUMERIC = 1, 2, 4, range(6, 16)


class _Element(NamedTuple):
    """`order` is the file's byte order."""

    kind: int
    data: memoryview
    order: str

    def parts(self) -> Iterator["_Element"]:
        start = 0
        while start < len(self.data):
            kind, length = struct.unpack_from(f"{self.order}II", self.data, start)
            if kind >> 16:  # up to four bytes share their tag's eight
                kind, length, first, room = kind & 0xFFFF, kind >> 16, start + 4, 4
            else:
                first, room = start + 8, length + (kind != _COMPRESSED) * (-length % 8)
            if length > room or first + length > len(self.data):
                raise ValueError("an element runs past its end")
            yield _Element(kind, self.data[first : first + length], self.order)
            start = first + room

    def numbers(self) -> Any:
        return np.frombuffer(self.data, self.order + _NUMBERS[self.kind])


def read_variable(content: bytes, name: str, skipped: Container[str] = ()) -> Any:
    """A struct is a dict, text is a string, and numbers are a flat array in column order.

    Several structs, or cells, are a list. Any other class is `None`. `skipped` fields are left out.
    """
    order = {b"\0\1IM": "<", b"\1\0MI": ">"}.get(content[_HEADER - 4 : _HEADER])
    if order is None:
        raise ValueError("is not a MATLAB file of version 5 to 7; save it with -v7")
    try:
        for matrix in _variables(_Element(0, memoryview(content)[_HEADER:], order)):
            _, _, own, *_ = matrix.parts()
            if own.data == name.encode():
                return _value(matrix, skipped)
    except (ValueError, zlib.error) as error:
        raise ValueError(f"is damaged: {error}") from None
    except (LookupError, TypeError, OverflowError, RecursionError, struct.error):
        raise ValueError("is damaged: an element is not what its tag says") from None
    raise ValueError(f"has no variable {name}")


def _variables(file: _Element) -> Iterator[_Element]:
    left = _MOST_BYTES
    for each in file.parts():
        if each.kind != _COMPRESSED:
            yield each
            continue
        stream = zlib.decompressobj()
        plain = stream.decompress(each.data, left + 1)
        left -= len(plain)
        if left < 0 or not stream.eof:
            raise ValueError(f"it is cut short, or unpacks to over {_MOST_BYTES // 10**6} MB")
        yield next(each._replace(data=memoryview(plain)).parts(), each)


def _value(matrix: _Element, skipped: Container[str]) -> Any:
    if matrix.kind != _MATRIX:
        raise ValueError("a matrix is missing")
    if not matrix.data:
        return np.empty(0)
    flags, sides, _, *body = matrix.parts()
    kind = int(flags.numbers()[0]) & 0xFF
    if kind == _CHAR:
        if not body:
            return ""
        if body[0].kind in _UNICODE:
            encoding = _UNICODE[body[0].kind].format("le" if matrix.order == "<" else "be")
            return str(body[0].data, encoding, "replace")
        return "".join(map(chr, body[0].numbers().tolist()))
    if kind in _NUMERIC:
        values = body[0].numbers()
    elif kind == _CELL:
        values = [_value(each, skipped) for each in body]
    elif kind == _STRUCT:
        (width,), names, fields = body[0].numbers().tolist(), body[1].data, body[2:]
        keys = [
            bytes(names[start : start + width]).partition(b"\0")[0].decode()
            for start in range(0, len(names), width or 1)
        ]
        if not keys:
            return {}
        rows = (fields[start : start + len(keys)] for start in range(0, len(fields), len(keys)))
        values = [
            {
                key: _value(each, skipped)
                for key, each in zip(keys, row, strict=True)
                if key not in skipped
            }
            for row in rows
        ]
    else:
        return None
    if len(values) != math.prod(sides.numbers()[:32].tolist()):
        raise ValueError("a matrix is not of the size that it states")
    return values[0] if kind == _STRUCT and len(values) == 1 else values
