"""An array whose rows are computed on demand, for heat maps that would not fit in memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class LazyArray(NDArrayOperatorsMixin):
    """`array[index]` and iteration call `compute_row(index)`. Other operations compute the whole array."""

    dtype = np.dtype(np.float32)

    def __init__(self, shape: tuple[int, ...], compute_row: Callable[[int], np.ndarray]) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.compute_row = compute_row

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *others = key if isinstance(key, tuple) else (key,)
        if isinstance(first, int | np.integer):
            return self.compute_row(range(len(self))[first])[tuple(others)]
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows = map(self.compute_row, range(len(self)))
        return np.fromiter(rows, np.dtype((dtype or self.dtype, self.shape[1:])), len(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if "out" in options:  # as in `array *= 2`, which then rebinds the name
            options["out"] = tuple(None if output is self else output for output in options["out"])
        arrays = [np.asarray(value) if value is self else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)
