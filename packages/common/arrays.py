"""The kinds of array that pass between functions."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Pixels: TypeAlias = NDArray[np.uint8]
Size: TypeAlias = tuple[int, int]
