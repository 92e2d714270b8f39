"""The twins of solvers.rs."""

import math
from typing import Any

import cupy
import numpy
import torch

from libraries import Library

from .common import Work, adopt, work


def vortex(peer: Library, size: str) -> Work:
    """One Runge-Kutta step of the `taylor_green` example, with its wavenumbers made once."""
    xp, n, viscosity, dt = peer.xp, int(size), 1 / 1600, 0.01
    space = {"dim" if xp is torch else "axes": (1, 2, 3)}

    def cross(a: Any, b: Any) -> Any:
        return xp.stack([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]])

    def fields(u: Any, k: Any) -> list[Any]:
        return [xp.fft.irfftn(f, (n, n, n), **space) for f in (u, 1j * cross(k, u))]

    def step(u: Any, k: Any, kept: Any, k_over_k2: Any, friction: Any) -> Any:
        def rate(u: Any) -> Any:
            product = xp.fft.rfftn(cross(*fields(u, k)), **space) * kept
            return product - k * (k_over_k2 * product).sum(0) - friction * u

        a = rate(u)
        b = rate(u + dt / 2 * a)
        c = rate(u + dt / 2 * b)
        return u + dt / 6 * (a + 2 * (b + c) + rate(u + dt * c))

    x, y, z = cupy.meshgrid(*[cupy.arange(n) * (2 * math.pi / n)] * 3, indexing="ij")
    sin, cos = cupy.sin, cupy.cos
    velocity = cupy.stack([sin(x) * cos(y) * cos(z), -cos(x) * sin(y) * cos(z), 0 * x])
    full, half = cupy.fft.fftfreq(n, 1 / n).round(), cupy.fft.rfftfreq(n, 1 / n).round()
    k = cupy.stack(cupy.meshgrid(full, full, half, indexing="ij"))
    k2, kept = (k * k).sum(0), (abs(k) < 2 / 3 * (n // 2 + 1)).all(0)
    u = cupy.ascontiguousarray(cupy.fft.rfftn(velocity, axes=(1, 2, 3)))
    call, _ = work(peer, step, u, k, kept, k / cupy.maximum(k2, 1), viscosity * k2)
    return call, lambda: xp.concatenate(fields(call(), adopt(peer, k)))


def nas_ft(peer: Library) -> Work:
    """One step of the `nas_ft` example. The decay is made once, as in NASA's own code."""
    n, multiplier, modulus = 512, 5**13, 1 << 46

    def jumps(stride: int) -> cupy.ndarray:
        return cupy.array([pow(multiplier, 2 * stride * i, modulus) for i in range(n)], "uint64")

    first = jumps(n * n)[:, None, None] * jumps(n)[:, None] * jumps(1)
    first *= numpy.uint64(314159265 * multiplier)
    re, im = [(x & numpy.uint64(modulus - 1)) / modulus for x in (first, first * multiplier)]
    k2 = cupy.fft.fftfreq(n, 1 / n) ** 2
    decay = cupy.exp(-4e-6 * math.pi**2 * (k2[:, None, None] + k2[:, None] + k2))
    j = cupy.arange(1, 1025)

    def step(u: Any, decay: Any, z: Any, y: Any, x: Any) -> tuple[Any, Any]:
        u = u * decay
        return u, peer.xp.fft.ifftn(u)[z, y, x].sum()

    call, _ = work(peer, step, cupy.fft.fftn(re + 1j * im), decay, 5 * j % n, 3 * j % n, j % n)

    def checksum() -> float:
        total = call()[1].item()
        return total.real + 0.5 * total.imag

    return checksum, checksum
