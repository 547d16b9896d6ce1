"""Names for the kinds of array that pass between modules."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Hashes: TypeAlias = NDArray[np.uint64]
Array: TypeAlias = NDArray[Any]
# A pyarrow string array, never chunked. pyarrow ships no types.
Text: TypeAlias = Any
# An output table: each value is a NumPy array, a pyarrow array or a list. NaN and None are NA.
Columns: TypeAlias = Mapping[str, Any]
