"""JAX, under `jax.jit`."""

from typing import Any

import numpy as np

from .base import BELL, Array, Function, Library, Shape, median_network, total


class Jax(Library):
    name = "jax.jit"
    compiles = True
    traced = True

    def __init__(self, gpu: int | None) -> None:
        import jax
        import jax.numpy
        import jax.scipy.fft
        import jax.scipy.ndimage
        import jax.scipy.special

        self.jax: Any = jax
        self.xp, self.fft, self.sfft = jax.numpy, jax.numpy.fft, jax.scipy.fft
        self.ndi, self.special = jax.scipy.ndimage, jax.scipy.special
        # JAX alone would multiply f32 matrices in TF32, which is other work.
        jax.config.update("jax_default_matmul_precision", "highest")
        if gpu is None:
            jax.config.update("jax_platforms", "cpu")
        elif jax.devices()[0].platform == "cpu":
            raise RuntimeError("JAX finds no GPU")
        elif gpu > 0:
            jax.config.update("jax_default_device", jax.devices()[gpu])
        self.version = f"JAX {jax.__version__}"

    def prepare(self, wide: bool) -> None:
        self.jax.clear_caches()
        self.jax.config.update("jax_enable_x64", wide)

    def jit(self, f: Function, donate: tuple[int, ...] = ()) -> Function:
        return self.jax.jit(f, donate_argnums=donate)

    def setup(self, f: Function) -> Function:
        return self.jax.jit(f)

    def sync(self, state: Any) -> None:
        self.jax.block_until_ready(state)

    def loop(self, step: Function, count: int) -> Function:
        def run(state: Any, *constants: Array) -> Any:
            return self.jax.lax.fori_loop(0, count, lambda _, s: step(s, *constants), state)

        return run

    def device_loop(self, step: Function, count: int, *arguments: Any) -> Function | None:
        # The first call takes far longer than the rest. It gets copies, as it uses its state up.
        run = self.jit(self.loop(step, count), (0,))
        self.sync(run(*self.jax.tree.map(self.xp.copy, arguments)))
        return run

    def counter(self) -> Any:
        return self.xp.zeros((), "int32")

    def array(self, host: Array) -> Array:
        return self.jax.device_put(host)

    def arange(self, n: int) -> Array:
        """The barrier keeps XLA from folding the set-up at compile time."""
        return self.jax.lax.optimization_barrier(self.xp.arange(n, dtype=self.xp.int32))

    def complex(self, re: Array, im: Array) -> Array:
        return self.jax.lax.complex(re, im)

    def interleave(self, even: Array, odd: Array, axis: int) -> Array:
        def spread(x: Array, edge: int) -> Array:
            gaps = [(edge, edge, 1) if a == axis else (0, 0, 0) for a in range(3)]
            return self.jax.lax.pad(x, 0.0, gaps)

        return spread(even, 0) + spread(odd, 1)

    def key(self, t: Any) -> Any:
        return self.jax.random.fold_in(self.jax.random.key(1), t)

    def normal(self, t: Any, shape: Shape, name: str) -> Array:
        return self.jax.random.normal(self.key(t), shape, name)

    def uniform(self, t: Any, shape: Shape) -> Array:
        return self.jax.random.uniform(self.key(t), shape, "float32")

    def softmax(self, x: Array) -> Array:
        return self.jax.nn.softmax(x, axis=-1)

    def thomas(self, lower: Array, diagonal: Array, upper: Array, rhs: Array) -> Array:
        def down(last: Any, row: Any) -> Any:
            a, b, c, d = row
            pivot = b - a * last[0]
            return ((c / pivot, (d - a * last[1]) / pivot),) * 2

        scan, zero = self.jax.lax.scan, self.xp.zeros_like(rhs[0])
        rows = scan(down, (zero, zero), (lower, diagonal, upper, rhs))[1]
        return scan(lambda x, row: (row[1] - row[0] * x,) * 2, zero, rows, reverse=True)[1]

    def gridder(self, index: Array, weight: Array, cells: int) -> Any:
        return index, weight

    def degrid(self, plan: Any, grid: Array) -> Array:
        return (grid[:, plan[0]] * plan[1]).sum(-1)

    def regrid(self, plan: Any, data: Array, cells: int) -> Array:
        grid = self.zeros((len(data), cells), "complex64")
        return grid.at[:, plan[0]].add(data[..., None] * plan[1])

    def sample(self, x: Array, i: Array, j: Array) -> Array:
        return self.ndi.map_coordinates(x, [i, j], order=1, mode="nearest")

    def add_to(self, x: Array, where: tuple[slice, ...], value: Array) -> Array:
        """This updates a slice, where `.add` would scatter."""
        return x.at[where].set(x[where] + value)

    def set(self, x: Array, where: tuple[slice, ...], value: Array) -> Array:
        return x.at[where].set(value)

    def add_at(self, x: Array, i: Array, value: Array) -> Array:
        return x.at[i].add(value)

    def axpy(self, y: Array, a: Array, x: Array) -> Array:
        return y + a * x

    def scatter(self, n: int, rows: Array, cols: Array, v: Array) -> Array:
        return self.xp.zeros((n, n), v.dtype).at[rows, cols].add(v)

    def bincount(self, i: Array, w: Array, n: int) -> Array:
        return self.xp.bincount(i, weights=w, length=n)

    def histogram(self, x: Array) -> Array:
        return self.xp.bincount(self.index(x).reshape(-1), length=65536)

    def flatnonzero(self, mask: Array) -> Array:
        """A fixed capacity under jit. The filler adds nothing to the checksum."""
        return self.xp.flatnonzero(mask, size=1 << 14, fill_value=0)

    def median3(self, x: Array) -> Array:
        return median_network(self.xp, self.xp.pad(x, [(0, 0), (1, 1), (1, 1)], "edge"))

    def correlate1d(self, x: Array, w: Array, axis: int) -> Array:
        k, n = w.shape[0], x.shape[axis]
        padded = self.xp.pad(
            self.f32(x), [(k // 2, k // 2) if a == axis else (0, 0) for a in range(3)], "edge"
        )
        return sum(w[i] * self.jax.lax.slice_in_dim(padded, i, i + n, axis=axis) for i in range(k))

    def box(self, x: Array, size: int) -> Array:
        lax, x = self.jax.lax, self.xp.pad(x, size // 2, "edge")
        for window in (size, 1), (1, size):
            x = lax.reduce_window(x, np.float32(0), lax.add, window, (1, 1), "VALID")
        return x / size**2

    def blur(self, x: Array) -> Array:
        (h, w), x = x.shape, self.xp.pad(x, 4, "edge")
        x = total(c * x[k : k + h] for k, c in enumerate(BELL))
        return total(c * x[:, k : k + w] for k, c in enumerate(BELL))

    def frames(self, x: Array, size: int, hop: int) -> Array:
        """JAX has no strided views."""
        rows, parts = x.reshape(*x.shape[:-1], -1, hop), size // hop
        count = rows.shape[-2] - parts + 1
        return self.xp.concatenate([rows[..., q : q + count, :] for q in range(parts)], -1)

    def overlap_add(self, frames: Array, hop: int) -> Array:
        parts = self.xp.split(frames, frames.shape[1] // hop, 1)
        placed = (self.pad(x, ((q, len(parts) - 1 - q), (0, 0))) for q, x in enumerate(parts))
        return total(placed).reshape(-1)
