"""The twins of programs/spectral.rs."""

import math

import numpy as np

from libraries import Array, Library

from .common import TAU, Program, indices, modes, open_grid, rmodes


def gpe(B: Library, n: int, dims: int, real: str, cplx: str) -> Program:
    xp, dt, g, box = B.xp, 0.01, 5.0, 16.0

    def start(at: list[Array], m: list[Array]) -> tuple[Array, ...]:
        x = [i * (box / n) - box / 2 for i in at]
        r2 = sum(c * c for c in x)
        k2 = sum((c * (TAU / box)) ** 2 for c in m)
        psi = xp.exp(-0.25 * r2 + 1j * x[0])
        return B.cast(psi, cplx), B.cast(0.5 * r2, real), B.cast(xp.exp(-0.5j * dt * k2), cplx)

    psi, v, kinetic = B.setup(start)(indices(B, *[n] * dims), open_grid(B, *[modes(n)] * dims))

    def step(psi: Array, v: Array, kinetic: Array) -> Array:
        def half(psi: Array) -> Array:
            return psi * xp.exp(-0.5j * dt * (v + g * abs(psi) ** 2))

        return half(xp.fft.ifftn(xp.fft.fftn(half(psi)) * kinetic))

    step = B.jit(step, (0,))
    return psi, lambda psi: step(psi, v, kinetic), lambda psi: psi.real


def vort(B: Library, n: int) -> Program:
    xp, dt, nu = B.xp, 1.0 / n, 0.1 / n
    kx, ky = open_grid(B, modes(n), rmodes(n))

    def start(i: Array, j: Array, kx: Array, ky: Array) -> tuple[Array, ...]:
        x, y = i * (TAU / n), j * (TAU / n)
        w = xp.sin(x) * xp.cos(2 * y) + 0.5 * xp.cos(3 * x + y)
        k2 = kx * kx + ky * ky
        keep = B.cast((abs(kx) < n / 3) & (ky < n / 3), "float64")
        return xp.fft.rfft2(w), k2, 1 / xp.clip(k2, 1.0, None), keep

    w, k2, inverse, keep = B.setup(start)(*indices(B, n, n), kx, ky)
    consts = (1j * kx, 1j * ky, k2, inverse, keep)

    def step(w: Array, ikx: Array, iky: Array, k2: Array, inverse: Array, keep: Array) -> Array:
        def rate(w: Array) -> Array:
            psi = w * inverse
            u, v, wx, wy = (
                xp.fft.irfft2(s, (n, n)) for s in (iky * psi, -ikx * psi, ikx * w, iky * w)
            )
            return -xp.fft.rfft2(u * wx + v * wy) * keep - nu * k2 * w

        a = rate(w)
        b = rate(w + dt / 2 * a)
        c = rate(w + dt / 2 * b)
        d = rate(w + dt * c)
        return w + dt / 6 * (a + 2 * b + 2 * c + d)

    step = B.jit(step, (0,))
    return w, step, lambda w: xp.fft.irfft2(w, (n, n)), *consts


def ks1d(B: Library, n: int) -> Program:
    xp, h = B.xp, 0.05
    x = np.arange(n) * (TAU / n)
    k = rmodes(n) / 16
    lin = h * (k**2 - k**4)
    z = lin[:, None] + np.exp(1j * math.pi * (np.arange(16) + 0.5) / 16)

    def contour(f: Array) -> Array:
        return h * f.mean(1).real

    consts = [
        B.array(c)
        for c in (
            np.exp(lin),
            np.exp(lin / 2),
            contour((np.exp(z / 2) - 1) / z),
            contour((-4 - z + np.exp(z) * (4 - 3 * z + z * z)) / z**3),
            contour((2 + z + np.exp(z) * (z - 2)) / z**3),
            contour((-4 - 3 * z - z * z + np.exp(z) * (4 - z)) / z**3),
            -0.5j * k * (rmodes(n) < n / 2),
        )
    ]
    v = B.array(np.fft.rfft(np.cos(x) * (1 + np.sin(x))))

    def step(
        v: Array, e: Array, e2: Array, q: Array, f1: Array, f2: Array, f3: Array, g: Array
    ) -> Array:
        def nl(v: Array) -> Array:
            return g * xp.fft.rfft(xp.fft.irfft(v, n) ** 2)

        nv = nl(v)
        a = e2 * v + q * nv
        na = nl(a)
        nb = nl(e2 * v + q * na)
        nc = nl(e2 * a + q * (2 * nb - nv))
        return e * v + nv * f1 + 2 * (na + nb) * f2 + nc * f3

    step = B.jit(step, (0,))
    return v, step, lambda v: xp.fft.irfft(v, n), *consts


def dct(B: Library, n: int) -> Program:
    """With a cosine transform, or else with a mirrored channel as in ndcuda."""
    xp, sfft = B.xp, B.sfft

    def start(i: Array, j: Array, a: Array, b: Array) -> tuple[Array, ...]:
        k2 = 4 * xp.sin(a * (math.pi / (2 * n))) ** 2 + 4 * xp.sin(b * (math.pi / n)) ** 2
        return xp.sin(0.3 * i + 1) * xp.cos(j * (3 * TAU / n)), -B.cast(
            k2 > 0, "float64"
        ) / xp.clip(k2, 1e-30, None)

    rows = np.arange(n if sfft else 2 * n, dtype=np.float64)
    f, inverse = B.setup(start)(*indices(B, n, n), *open_grid(B, rows, rmodes(n)))

    def solve(f: Array, inverse: Array) -> Array:
        if sfft is None:
            mirrored = xp.concatenate([f, xp.flip(f, (0,))])
            return xp.fft.irfft2(xp.fft.rfft2(mirrored) * inverse, (2 * n, n))[:n]
        c = xp.fft.rfft(sfft.dct(f, type=2, axis=0, norm="ortho"))
        return sfft.idct(xp.fft.irfft(c * inverse, n), type=2, axis=0, norm="ortho")

    solve = B.jit(solve)
    return None, lambda _: solve(f, inverse), lambda p: p
