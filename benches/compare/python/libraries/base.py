"""NumPy, and what the other libraries share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

Array = Any
Function = Callable[..., Any]
Shape = tuple[int, ...]
# How much to pad before and after, on each axis.
Widths = Sequence[tuple[int, int]]

# The weights of SciPy's Gaussian filter with a sigma of 1.
BELL = np.exp(-0.5 * np.arange(-4, 5) ** 2)
BELL = (BELL / BELL.sum()).tolist()


def total(terms: Iterable[Array]) -> Array:
    """`sum`, without the pass that adds its first 0."""
    terms = iter(terms)
    result = next(terms)
    for term in terms:
        result = result + term
    return result


def on_axis(axis: int, part: slice, rest: slice = slice(None)) -> tuple[slice, ...]:
    """Slices for three axes: `part` on one axis and `rest` on the others."""
    return tuple(part if a == axis else rest for a in range(3))


class Library:
    """NumPy with SciPy, from which the others take what they spell alike."""

    name = "NumPy"
    compiles = False
    # Whether compiled code cannot branch on a value, and keeps its loops on the device.
    traced = False

    def __init__(self, gpu: int | None) -> None:
        import scipy.fft
        import scipy.ndimage
        import scipy.sparse
        import scipy.special

        self.xp: Any = np
        self.fft: Any = scipy.fft
        # The module that has a cosine transform, if there is one.
        self.sfft: Any = scipy.fft
        self.ndi: Any = scipy.ndimage
        self.sparse: Any = scipy.sparse
        self.special: Any = scipy.special
        self.version = f"NumPy {np.__version__}"

    # Running.
    def prepare(self, wide: bool) -> None:
        """Sets the library up for a program, which may need `wide` types of 64 bits."""
        self.rng: Any = np.random.default_rng(1)

    def jit(self, f: Function, donate: tuple[int, ...] = ()) -> Function:
        return f

    def setup(self, f: Function) -> Function:
        """Like `jit`, for a function that is not timed. Only JAX gains by compiling it."""
        return f

    def sync(self, state: Any) -> None:
        """Waits for the work that makes `state`."""

    def free(self) -> None:
        """Gives back the memory that the library has cached."""

    def loop(self, step: Function, count: int) -> Function:
        """Gives a function that takes `count` steps, each as `step(state, *constants)`."""

        def run(state: Any, *constants: Array) -> Any:
            for _ in range(count):
                state = step(state, *constants)
            return state

        return run

    def device_loop(self, step: Function, count: int, *arguments: Any) -> Function | None:
        """Like `loop`, but run on the device and warmed up, if the library can do that."""
        return None

    def counter(self) -> Any:
        """A count of steps, from 0, of a kind that does not make a step compile again."""
        return 0

    def scalar(self, value: float) -> Any:
        """Likewise for a number that changes from step to step."""
        return value

    # Making and converting arrays.
    def array(self, host: Array) -> Array:
        return self.xp.asarray(host)

    def zeros(self, n: int | Shape, name: str) -> Array:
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

    def permute(self, x: Array, order: Shape) -> Array:
        return x.transpose(order)

    def double(self, x: Array) -> Array:
        """Repeats each pixel twice along both axes."""
        return x.repeat(2, 0).repeat(2, 1)

    def interleave(self, even: Array, odd: Array, axis: int) -> Array:
        shape = tuple(n + odd.shape[a] * (a == axis) for a, n in enumerate(even.shape))
        out = self.zeros(shape, "float64")
        out[on_axis(axis, slice(0, None, 2))] = even
        out[on_axis(axis, slice(1, None, 2))] = odd
        return out

    # Random numbers. `t` counts the draws, for a library whose generator has no state.
    def normal(self, t: Any, shape: Shape, name: str) -> Array:
        return self.rng.standard_normal(shape, dtype=name)

    def uniform(self, t: Any, shape: Shape) -> Array:
        return self.rng.random(shape, dtype=np.float32)

    # Functions and statistics.
    def softmax(self, x: Array) -> Array:
        return self.special.softmax(x, axis=-1)

    def i0(self, x: Array) -> Array:
        return self.special.i0(x)

    def std(self, x: Array, axes: Shape) -> Array:
        return x.std(axes, keepdims=True)

    def max_and_argmax(self, x: Array) -> tuple[Array, Array]:
        return x.max(0), x.argmax(0)

    def thomas(self, lower: Array, diagonal: Array, upper: Array, rhs: Array) -> Array:
        """Solves tridiagonal systems along the first axis."""
        c, d = [upper[0] / diagonal[0]], [rhs[0] / diagonal[0]]
        for k in range(1, len(rhs)):
            pivot = diagonal[k] - lower[k] * c[-1]
            c.append(upper[k] / pivot)
            d.append((rhs[k] - lower[k] * d[-1]) / pivot)
        for k in range(len(rhs) - 2, -1, -1):
            d[k] = d[k] - c[k] * d[k + 1]
        return self.xp.stack(d)

    # Between scattered samples and a grid.
    def gridder(self, index: Array, weight: Array, cells: int) -> Any:
        """The plan for `degrid` and `regrid`. Here it is a sparse matrix and its transpose."""
        rows = self.xp.arange(0, index.size + 1, index.shape[1], dtype="int32")
        entries = weight.ravel().astype("complex64"), index.ravel(), rows
        matrix = self.sparse.csr_matrix(entries, shape=(len(index), cells))
        matrix.sum_duplicates()
        return matrix, matrix.T.tocsr()

    def degrid(self, plan: Any, grid: Array) -> Array:
        return (plan[0] @ grid.T).T

    def regrid(self, plan: Any, data: Array, cells: int) -> Array:
        return (plan[1] @ data.T).T

    def sample(self, x: Array, i: Array, j: Array) -> Array:
        """Interpolates an image linearly, at rows `i` and columns `j`."""
        return self.ndi.map_coordinates(x, self.xp.stack([i, j]), order=1, mode="nearest")

    # Writing.
    def set(self, x: Array, where: tuple[slice, ...], value: Array) -> Array:
        x[where] = value
        return x

    def add_to(self, x: Array, where: tuple[slice, ...], value: Array) -> Array:
        part = x[where]
        part += value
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

    def pad(self, x: Array, widths: Widths, mode: str = "constant") -> Array:
        return self.xp.pad(x, widths, mode)

    def box(self, x: Array, size: int) -> Array:
        return self.ndi.uniform_filter(x, size, mode="nearest")

    def blur(self, x: Array) -> Array:
        return self.ndi.gaussian_filter(x, 1.0, mode="nearest")

    def gradient(self, x: Array) -> tuple[Array, Array]:
        p = self.pad(x, ((1, 1), (1, 1)), "edge")
        return 0.5 * (p[2:, 1:-1] - p[:-2, 1:-1]), 0.5 * (p[1:-1, 2:] - p[1:-1, :-2])

    def median0(self, x: Array) -> Array:
        return self.xp.median(x, axis=0)

    def median3(self, x: Array) -> Array:
        return self.ndi.median_filter(x, size=(1, 3, 3), mode="nearest")

    def correlate1d(self, x: Array, w: Array, axis: int) -> Array:
        return self.ndi.correlate1d(x, w, axis=axis, output=np.float32, mode="nearest")

    def frames(self, x: Array, size: int, hop: int) -> Array:
        """Overlapping frames along the last axis. `size` is a multiple of `hop`."""
        shape = (*x.shape[:-1], (x.shape[-1] - size) // hop + 1, size)
        strides = (*x.strides[:-1], hop * x.itemsize, x.itemsize)
        return self.xp.lib.stride_tricks.as_strided(x, shape, strides)

    def overlap_add(self, frames: Array, hop: int) -> Array:
        count, parts = frames.shape[0], frames.shape[1] // hop
        out = self.zeros((count + parts - 1, hop), "float32")
        for q in range(parts):
            out[q : q + count] += frames[:, q * hop : (q + 1) * hop]
        return out.reshape(-1)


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
