"""Converting a label file or folder to another format."""

from pathlib import Path

from numpy.typing import ArrayLike

from ._checks import Size
from .batch import refuse_to_overwrite
from .labels.files import checked_target, read_labels, write_labels
from .labels.formats.folders import files_under
from .labels.model import Labels, PathLike

# What each format that is a folder writes into it.
_FOLDER_SUFFIXES = {"360-indoor": (".json",), "yolo": (".txt", ".yaml"), "voc": (".xml",)}


def convert_labels(
    source: PathLike,
    target: PathLike,
    format: str | None = None,
    *,
    source_format: str | None = None,
    size: Size | None = None,
    extent: ArrayLike | None = None,
) -> Labels:
    """Reads `source`, writes it to `target` and returns it. Each loss is a `LabelWarning`.

    `format` is by default "csv" for a .csv file and "sphgeom" for a .json file. A `target` that
    could overwrite any of the input is refused.
    """
    read, written = Path(source).resolve(), Path(target).resolve()
    refuse_to_overwrite(target, [source])
    format = format or {".csv": "csv", ".json": "sphgeom"}.get(written.suffix.lower())
    if format is None:
        raise ValueError(f"{target}: its name does not tell its format; give one with --to")
    format = checked_target(target, format)
    suffixes = _FOLDER_SUFFIXES.get(format, ()) if read.is_relative_to(written) else ()
    if (suffixes and any(file.suffix.lower() in suffixes for file in files_under(read, ""))) or (
        written.is_relative_to(read) and written.exists()
    ):
        raise ValueError(f"{target}: writing there could overwrite the input {source}")
    labels = read_labels(source, source_format, size=size, extent=extent)
    write_labels(labels, target, format)
    return labels
