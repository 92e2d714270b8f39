"""JAX, under `jax.jit`."""

from typing import Any

from .base import Array, Function, Library, median_network


class Jax(Library):
    name = "jax.jit"
    compiles = True

    def __init__(self, gpu: int | None) -> None:
        import jax
        import jax.numpy
        import jax.scipy.fft

        self.jax: Any = jax
        self.xp, self.fft, self.sfft = jax.numpy, jax.numpy.fft, jax.scipy.fft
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

    def sync(self, state: Any) -> None:
        self.jax.block_until_ready(state)

    def repeat(self, count: int, f: Function, state: Any) -> Any:
        return self.jax.lax.fori_loop(0, count, lambda _, s: f(s), state)

    def array(self, host: Array) -> Array:
        return self.jax.device_put(host)

    def arange(self, n: int) -> Array:
        """The barrier keeps XLA from folding the set-up at compile time."""
        return self.jax.lax.optimization_barrier(self.xp.arange(n, dtype=self.xp.int32))

    def complex(self, re: Array, im: Array) -> Array:
        return self.jax.lax.complex(re, im)

    def rng(self, seed: int) -> Any:
        return self.jax.random.key(seed)

    def normal(self, rng: Any, n: int) -> tuple[Any, Array]:
        rng, sub = self.jax.random.split(rng)
        return rng, self.jax.random.normal(sub, (n,), self.xp.float32)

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

    def frames(self, x: Array, size: int, hop: int) -> Array:
        halves = x.reshape(-1, hop)
        return self.xp.concatenate([halves[:-1], halves[1:]], 1)
