"""The array type. The kernels' alias would load Numba, and make an edit here recompile them."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
