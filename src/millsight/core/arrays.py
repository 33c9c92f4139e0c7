"""Type aliases for the arrays that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pixels = NDArray[np.uint8]
"""An image: (H, W) in grey, or (H, W, 3) in RGB."""
