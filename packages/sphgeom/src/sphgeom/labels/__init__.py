"""Ground truth and detections: in memory, and in the files of eight formats."""

from .files import LABEL_FORMATS, label_format, read_labels, write_labels
from .merging import merge_labels
from .model import Category, LabeledImage, Labels, LabelWarning
from .paths import match_images

__all__ = [
    "LABEL_FORMATS",
    "Category",
    "LabelWarning",
    "LabeledImage",
    "Labels",
    "label_format",
    "match_images",
    "merge_labels",
    "read_labels",
    "write_labels",
]
