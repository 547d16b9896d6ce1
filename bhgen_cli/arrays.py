"""Names for the kinds of array that pass between modules."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Singles = NDArray[np.float32]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Bytes = NDArray[np.uint8]
type Hashes = NDArray[np.uint64]
type Array = NDArray[Any]
# A pyarrow string array, never chunked. pyarrow ships no types.
type Text = Any
# An output table: each value is a NumPy array, a pyarrow array or a list. NaN and None are NA.
type Columns = Mapping[str, Any]
