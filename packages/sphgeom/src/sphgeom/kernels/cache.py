"""Numba's cache of compiled kernels, made safe for kernels that span files, and quicker to load."""

import functools
import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys


@functools.cache
def _inlined_code(package: str) -> str:
    """A digest of the files in `package` that hold steps for kernels to inline."""
    digest = hashlib.sha256()
    for folder in getattr(sys.modules.get(package), "__path__", ()):
        for path in sorted(Path(folder).rglob("*.py")):
            source = path.read_bytes()
            if b"\n@inline" in source or b"\n@intrinsic" in source:
                digest.update(source)
    return digest.hexdigest()


class _Labelled:
    """Keeps each kernel with its key, and gives back no other.

    Numba writes its index and then the kernel, unlocked. After two processes compile at once, or a
    write fails, the index can lead to code for other types or from older source.
    """

    def __init__(self, files: Any) -> None:
        self.files, self.flush = files, files.flush

    def save(self, key: Any, kernel: Any) -> None:
        self.files.save(key, ((key, self.files._source_stamp), kernel))

    def load(self, key: Any) -> Any:
        found = self.files.load(key)
        return found[1] if found and found[0] == (key, self.files._source_stamp) else None


class _Lean(CompileResult):  # type: ignore[misc]
    """Leaves out the environments that hold nothing, whose modules take 40 ms to import."""

    def _find_referenced_environments(self) -> list[Any]:
        return [each for each in super()._find_referenced_environments() if each.consts]


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file: Any = _Labelled(self._cache_file)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba watches only the kernel's own file, so an update to another would go unnoticed.
        package = self._py_func.__module__.partition(".")[0]
        digests = _inlined_code("sphgeom"), _inlined_code(package)
        return *super()._index_key(signature, codegen), *digests

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load all that it needs to compile, which takes 0.2 s.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process a compilation, and no more
            super().save_overload(signature, _Lean(*compiled))
