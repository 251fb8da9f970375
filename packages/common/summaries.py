"""The table that `detect` prints."""

from collections import Counter
from collections.abc import Sequence

from sphgeom import terminal

# The table stays short however many files there are.
_ROWS = 20
_CLASSES = 8


def print_counts(done: Sequence[tuple[object, Counter[str], object]], result: str) -> None:
    """A row for each input, with its objects by class and the file that is its `result`."""
    rows: list[tuple[object, ...]] = [
        (source, _summary(counts), file, counts.total()) for source, counts, file in done[:_ROWS]
    ]
    if rest := done[_ROWS:]:
        counts = sum((each for _, each, _ in rest), Counter[str]())
        rows.append((f"and {len(rest):,} more", _summary(counts), "", counts.total()))
    if rows:
        terminal.print_table(("Image", "Found", result, "Objects"), rows, text_columns=3)


def _summary(counts: Counter[str]) -> str:
    """`3 person, 1 car`."""
    commonest = [f"{count} {name}" for name, count in counts.most_common(_CLASSES)]
    return ", ".join(commonest + ["..."] * (len(counts) > _CLASSES)) or "nothing"
