"""The twins of programs/mri.rs."""

import math

import numpy as np

from libraries import Library

from .common import PI, TAU, Program, formula, indices, scramble


def sense(B: Library, n: int) -> Program:
    xp, coils, slices, damping, axes = B.xp, n // 10, n // 20, 0.02, (-2, -1)

    def dot(a, b):
        return xp.vdot(a.reshape(-1), b.reshape(-1)).real

    def fft2c(x):
        return xp.fft.fftshift(xp.fft.fft2(xp.fft.ifftshift(x, axes), None, axes, "ortho"), axes)

    def ifft2c(x):
        return xp.fft.fftshift(xp.fft.ifft2(xp.fft.ifftshift(x, axes), None, axes, "ortho"), axes)

    def normal(p, maps, mask):
        return (maps.conj() * ifft2c(fft2c(maps * p) * mask)).sum(0)

    lines = np.arange(n)[:, None] + np.zeros(n)
    mask = B.array(((lines % 4 == 0) | (abs(lines - n / 2) < n / 16)).astype(np.float32))

    def start(c, s, i, j, mask):
        angle, x, y = c * (TAU / coils) + 0.1 * s, i / n - 0.5, j / n - 0.5
        r2 = (x - 0.5 * xp.cos(angle)) ** 2 + (y - 0.5 * xp.sin(angle)) ** 2
        phase = 3 * (x * xp.sin(angle) - y * xp.cos(angle)) + angle
        maps = B.cast(xp.exp(-2 * r2 + 1j * phase) * (2 / math.sqrt(coils)), "complex64")
        truth = B.cast(
            xp.sin(0.3 * i + s) * xp.cos(0.2 * j) + 0.3j * scramble((s * n + i) * n + j),
            "complex64",
        )
        r = normal(truth, maps, mask)
        return maps, r, dot(r, r)

    maps, r, rr = B.setup(start)(*indices(B, coils, slices, n, n), mask)

    def step(state, maps, mask):
        x, r, p, rr = state
        ap = normal(p, maps, mask) + damping * p
        alpha = rr / dot(p, ap)
        x, r = B.axpy(x, alpha, p), B.axpy(r, -alpha, ap)
        new = dot(r, r)
        return x, r, r + (new / rr) * p, new

    step = B.jit(step, (0,))
    state = B.zeros((slices, n, n), "complex64"), r, r + 0, rr  # p has its own buffer.
    return state, lambda s: step(s, maps, mask), lambda s: s[0].real + s[0].imag


def nufft(B: Library, n: int) -> Program:
    xp, coils, g, beta = B.xp, n // 20, 2 * n, PI * math.sqrt(8.2)
    samples, crop = n * 8 // 5 * g, slice(n // 2, n // 2 + n)

    def tap(m, q, axis):
        radius, angle = m % g - g / 2 + 0.37, xp.floor((m + 0.5) / g) * 1.941611 + 0.1
        at, q = (
            (radius * xp.cos(angle), xp.floor(q / 4))
            if axis == 0
            else (radius * xp.sin(angle), q % 4)
        )
        cell = xp.floor(at) - 1 + q
        return cell % g, cell - at

    def kernel(m, q, axis):
        return B.i0(beta * xp.sqrt(1 - tap(m, q, axis)[1] ** 2 / 4)) / 1e3

    def sensitivity(c, i, j):
        x, y = [xp.sqrt(beta * beta - (4 * PI / g * (k - n / 2)) ** 2) for k in (i, j)]
        r2 = (i / n - 0.5 - 0.5 * xp.cos(c)) ** 2 + (j / n - 0.5 - 0.5 * xp.sin(c)) ** 2
        return 1e4 * x / xp.sinh(x) * y / xp.sinh(y) * xp.exp(-2 * r2 + 1j * (c * (i + j) / n))

    index = formula(B, (samples, 16), "int32", lambda m, q: tap(m, q, 0)[0] * g + tap(m, q, 1)[0])
    weight = formula(B, (samples, 16), "float32", lambda m, q: kernel(m, q, 0) * kernel(m, q, 1))
    density = formula(B, (samples,), "float32", lambda m: abs(m % g - g / 2 + 0.37) / g)
    maps = formula(B, (coils, n, n), "complex64", sensitivity)

    def step(x, maps, plan, density):
        padded = B.pad(maps * x, ((0, 0), (n // 2, n // 2), (n // 2, n // 2)))
        spectrum = xp.fft.fft2(xp.fft.ifftshift(padded, (1, 2))).reshape(coils, g * g)
        grid = B.regrid(plan, B.degrid(plan, spectrum) * density, g * g)
        y = (
            maps.conj()
            * xp.fft.fftshift(xp.fft.ifft2(grid.reshape(coils, g, g)), (1, 2))[:, crop, crop]
        ).sum(0)
        return y / xp.sqrt((abs(y) ** 2).mean())

    x = formula(B, (n, n), "complex64", lambda i, j: xp.cos(0.2 * i) + 1j * xp.sin(0.3 * j))
    return (
        x,
        B.jit(step, (0,)),
        lambda x: x.real + x.imag,
        maps,
        B.gridder(index, weight, g * g),
        density,
    )
