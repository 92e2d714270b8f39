"""CuPy."""

from typing import Any

from .base import Array, Library, Shape


class CuPy(Library):
    name = "CuPy"

    def __init__(self, gpu: int | None) -> None:
        if gpu is None:
            raise RuntimeError("CuPy needs a GPU")
        import cupy
        import cupy.lib.stride_tricks
        import cupyx.scipy.fft
        import cupyx.scipy.ndimage
        import cupyx.scipy.sparse
        import cupyx.scipy.special

        self.xp, self.fft, self.sfft, self.ndi = (
            cupy,
            cupy.fft,
            cupyx.scipy.fft,
            cupyx.scipy.ndimage,
        )
        self.sparse, self.special = cupyx.scipy.sparse, cupyx.scipy.special
        cupy.cuda.Device(gpu).use()
        driver = cupy.cuda.runtime.driverGetVersion()
        self.version = (
            f"CuPy {cupy.__version__} (driver for CUDA {driver // 1000}.{driver % 1000 // 10})"
        )

    def prepare(self, wide: bool) -> None:
        self.rng, self.legacy = self.xp.random.default_rng(1), self.xp.random.RandomState(1)

    def normal(self, t: Any, shape: Shape, name: str) -> Array:
        """In f32 the newer generator is the faster one."""
        rng = self.rng if name == "float32" else self.legacy
        return rng.standard_normal(shape, dtype=getattr(self.xp, name))

    def uniform(self, t: Any, shape: Shape) -> Array:
        return self.legacy.random_sample(shape, dtype=self.xp.float32)

    def sync(self, state: Any) -> None:
        self.xp.cuda.Device().synchronize()

    def free(self) -> None:
        self.xp.fft.config.get_plan_cache().clear()
        self.xp.get_default_memory_pool().free_all_blocks()

    def scatter(self, n: int, rows: Array, cols: Array, v: Array) -> Array:
        if v.dtype.kind == "c":  # cupy.add.at takes no complex numbers
            return self.complex(
                self.scatter(n, rows, cols, v.real), self.scatter(n, rows, cols, v.imag)
            )
        return super().scatter(n, rows, cols, v)
