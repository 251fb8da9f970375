"""The folder beside a page, whose data are scripts because a page on disk can load nothing else.

A script is named after what it was made from, so one that is there is up to date, and a run that
is killed leaves the earlier page whole.
"""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..atomic import atomic_write

_NAME = re.compile(r"sphgeom-[0-9a-f]{24}\.js")


def as_json(value: object) -> str:
    """ASCII with no `<`, which can end neither a script nor its element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def script_name(origin: str) -> str:
    return f"sphgeom-{hashlib.sha256(origin.encode()).hexdigest()[:24]}.js"


@dataclass(frozen=True)
class Scripts:
    folder: Path

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def write(self, name: str, *json_parts: bytes) -> None:
        with atomic_write(self.folder / name) as file:
            file.writelines([b"sphgeomData(", *json_parts, b");\n"])

    def add(self, value: object) -> str:
        """Stores `value`, and returns the name of its script."""
        text = as_json(value)
        if not self.has(name := script_name(text)):
            self.write(name, text.encode())
        return name

    def keep_only(self, names: Collection[str | None]) -> None:
        """Removes the other scripts of ours, and no other file."""
        for path in self.folder.glob("*.js"):
            if _NAME.fullmatch(path.name) and path.name not in names:
                path.unlink(missing_ok=True)
