"""NumPy, and what the other libraries share."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any
Function = Callable[..., Any]


class Library:
    """NumPy with SciPy, from which the others take what they spell alike."""

    name = "NumPy"
    compiles = False

    def __init__(self, gpu: int | None) -> None:
        import scipy.fft
        import scipy.ndimage

        self.xp: Any = np
        self.fft: Any = scipy.fft
        # The module that has a cosine transform, if there is one.
        self.sfft: Any = scipy.fft
        self.ndi: Any = scipy.ndimage
        self.version = f"NumPy {np.__version__}"

    # Running.
    def prepare(self, wide: bool) -> None:
        """Sets the library up for a program, which may need `wide` types of 64 bits."""

    def jit(self, f: Function, donate: tuple[int, ...] = ()) -> Function:
        return f

    def sync(self, state: Any) -> None:
        """Waits for the work that makes `state`."""

    def free(self) -> None:
        """Gives back the memory that the library has cached."""

    def repeat(self, count: int, f: Function, state: Any) -> Any:
        for _ in range(count):
            state = f(state)
        return state

    # Making and converting arrays.
    def array(self, host: Array) -> Array:
        return self.xp.asarray(host)

    def zeros(self, n: int, name: str) -> Array:
        return self.xp.zeros(n, name)

    def arange(self, n: int) -> Array:
        return self.xp.arange(n, dtype=self.xp.int32)

    def cast(self, x: Array, name: str) -> Array:
        return x.astype(name)

    def f32(self, x: Array) -> Array:
        return x.astype(self.xp.float32)

    def index(self, x: Array) -> Array:
        return x.astype(self.xp.int32)

    def u16(self, x: Array) -> Array:
        return x.astype(self.xp.uint16)

    def complex(self, re: Array, im: Array) -> Array:
        return (re + 1j * im).astype(self.xp.complex64)

    def rng(self, seed: int) -> Any:
        return self.xp.random.default_rng(seed)

    def normal(self, rng: Any, n: int) -> tuple[Any, Array]:
        return rng, rng.standard_normal(n, dtype=np.float32)

    # Writing.
    def set(self, x: Array, where: tuple[slice, ...], value: Array) -> Array:
        x[where] = value
        return x

    def add_at(self, x: Array, i: Array, value: Array) -> Array:
        self.xp.add.at(x, i, value)
        return x

    def axpy(self, y: Array, a: Array, x: Array) -> Array:
        y += a * x
        return y

    def scatter(self, n: int, rows: Array, cols: Array, v: Array) -> Array:
        out = self.xp.zeros((n, n), v.dtype)
        self.xp.add.at(out, (rows, cols), v)
        return out

    # Counting and filtering.
    def bincount(self, i: Array, w: Array, n: int) -> Array:
        return self.xp.bincount(i, weights=w, minlength=n)

    def histogram(self, x: Array) -> Array:
        return self.xp.bincount(self.index(x).reshape(-1), minlength=65536)

    def flatnonzero(self, mask: Array) -> Array:
        return self.xp.flatnonzero(mask)

    def pad(self, x: Array) -> Array:
        return self.xp.pad(x, 1)

    def median0(self, x: Array) -> Array:
        return self.xp.median(x, axis=0)

    def median3(self, x: Array) -> Array:
        return self.ndi.median_filter(x, size=(1, 3, 3), mode="nearest")

    def correlate1d(self, x: Array, w: Array, axis: int) -> Array:
        return self.ndi.correlate1d(x, w, axis=axis, output=np.float32, mode="nearest")

    def frames(self, x: Array, size: int, hop: int) -> Array:
        shape = ((x.shape[0] - size) // hop + 1, size)
        return self.xp.lib.stride_tricks.as_strided(x, shape, (hop * x.itemsize, x.itemsize))


# fmt: off
NETWORK = [(1, 2), (4, 5), (7, 8), (0, 1), (3, 4), (6, 7), (1, 2), (4, 5), (7, 8), (0, 3),
           (5, 8), (4, 7), (3, 6), (1, 4), (2, 5), (4, 7), (4, 2), (6, 4), (4, 2)]
# fmt: on


def median_network(xp: Any, padded: Array) -> Array:
    """PyTorch and JAX have no median filter."""
    n = padded.shape[-1] - 2
    v = [padded[:, i : i + n, j : j + n] for i in range(3) for j in range(3)]
    for i, j in NETWORK:
        v[i], v[j] = xp.minimum(v[i], v[j]), xp.maximum(v[i], v[j])
    return v[4]
