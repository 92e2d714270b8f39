"""The twins of programs/camera.rs."""

from libraries import Array, Library

from .common import Program, State, compiled, hashed


def camera(B: Library, count: int, n: int) -> Array:
    h, r = hashed(B, (count, n, n), 1), B.arange(n)
    counts = h % 701 + (r[:, None] * 3 + r * 5) % 3000 + 100
    return B.u16(counts + (h < 46) * (65535 - counts))


def median3(B: Library, count: int, n: int) -> Program:
    return compiled(B, lambda: (None, (camera(B, count, n),)), lambda _, frames: B.median3(frames))


def gauss(B: Library, count: int, n: int) -> Program:
    def setup() -> tuple[State, tuple[Array, ...]]:
        w = B.xp.exp((B.f32(B.arange(17)) - 8) ** 2 * -0.125)
        return None, (camera(B, count, n), w / w.sum())

    def step(_: None, frames: Array, w: Array) -> Array:
        return B.correlate1d(B.correlate1d(frames, w, 1), w, 2)

    return compiled(B, setup, step)


def histnorm(B: Library, count: int, n: int) -> Program:
    def step(_: None, frames: Array) -> Array:
        cdf = B.histogram(frames).cumsum(0)
        lo, hi = (B.f32((cdf < count * n * n * q // 100).sum()) for q in (1, 99))
        return B.xp.clip((B.f32(frames) - lo) / (hi - lo), 0.0, 1.0)

    return compiled(B, lambda: (None, (camera(B, count, n),)), step)
