"""The random inputs and the checksum of data.rs. `xp` is CuPy, or NumPy on the CPU."""

import math
from typing import Any

import numpy

from libraries import Array


def real(xp: Any, shape: list[int], seed: int, bits: int) -> Array:
    """Values in [-0.5, 0.5), from a hash of each position."""
    x = xp.arange(math.prod(shape), dtype=xp.uint32)
    x += numpy.uint32(seed * 0x9E3779B9 % 2**32)
    x = (x ^ (x >> 16)) * numpy.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * numpy.uint32(0x846CA68B)
    x = (x ^ (x >> 16)) >> 8
    return (x.astype(f"float{bits}") * 2.0**-24 - 0.5).reshape(shape)


def fingerprint(xp: Any, result: Array | float | None) -> float:
    """A random projection of any library's finished array. A number stands for itself."""
    if result is None or isinstance(result, float):
        return result or 0.0
    x = xp.asarray(result) if isinstance(result, numpy.ndarray) else xp.from_dlpack(result)
    mixed = x.real.astype("float64") + 0.5 * x.imag if x.dtype.kind == "c" else x
    return float((mixed * real(xp, list(x.shape), 99, 64)).sum())
