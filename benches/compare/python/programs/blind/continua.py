"""Waves on water, heat in solids and light in a cavity."""

import math
from typing import Any

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble


def water_waves(B: Library, ny: int, nx: int) -> Program:
    xp, dt = B.xp, 0.2
    # torch.compile keeps spectra as pairs of reals.
    pairs = B.name == "torch.compile"
    ky = math.tau * np.fft.fftfreq(ny)[:, None]
    kx = math.tau * np.fft.rfftfreq(nx)
    k = np.sqrt(ky**2 + kx**2 + 1e-30)
    keep = ((abs(ky) < 1.57) & (kx < 1.57)).astype("float64")
    omega = np.sqrt(k)
    sin = np.sin(omega * dt)
    noise = formula(B, (ny, nx), "float64", lambda i, j: scramble(i * nx + j))
    height = B.fft.rfft2(noise) * B.array(np.exp(-(((k - 0.4) / 0.15) ** 2)) * keep)
    potential = height * B.array(-1j * kx / (k * omega))
    tables = [k, keep, np.cos(omega * dt), sin * omega, sin / omega]
    if pairs:
        tables = [x[..., None] for x in tables] + [x[..., None] * [-1, 1] for x in (kx, ky)]
        height, potential = (xp.view_as_real(x.contiguous()) for x in (height, potential))
    else:
        tables += [1j * kx, 1j * ky]

    def forward(x: Array) -> Array:
        return xp.view_as_real(B.fft.rfft2(x)) if pairs else B.fft.rfft2(x)

    def back(z: Array) -> Array:
        return B.fft.irfft2(xp.view_as_complex(z.contiguous()) if pairs else z, (ny, nx))

    def slope(z: Array, ik: Array) -> Array:
        return back((z.flip(-1) if pairs else z) * ik)

    def nonlinear(
        h: Array, p: Array, k: Array, keep: Array, ikx: Array, iky: Array
    ) -> tuple[Any, ...]:
        eta = back(h)
        hx, hy, px, py = slope(h, ikx), slope(h, iky), slope(p, ikx), slope(p, iky)
        once = p * k
        twice = once * k
        w1, zz, zzz = back(once), back(twice), back(twice * k)
        minus, half = -eta, 0.5 * eta
        second = forward(minus * w1) * k
        z2, zz2 = back(second), back(second * k)
        z3 = back(forward(minus * (z2 + half * zz)) * k)
        w2 = z2 + eta * zz
        w3 = z3 + eta * (zz2 + half * zzz)
        dh = w2 + w3 - px * hx - py * hy + w1 * (hx * hx + hy * hy)
        dp = w1 * (0.5 * w1 + w2) - 0.5 * (px * px + py * py)
        return forward(dh) * keep, forward(dp) * keep

    def step(
        state: State,
        k: Array,
        keep: Array,
        cos: Array,
        up: Array,
        down: Array,
        ikx: Array,
        iky: Array,
    ) -> State:
        def turn(h: Array, p: Array) -> tuple[Any, ...]:
            return h * cos + p * up, p * cos - h * down

        h, p = state
        dh, dp = nonlinear(h, p, k, keep, ikx, iky)
        eh, ep = nonlinear(*turn(h + dh * dt, p + dp * dt), k, keep, ikx, iky)
        h, p = turn(h + dh * (dt / 2), p + dp * (dt / 2))
        return h + eh * (dt / 2), p + ep * (dt / 2)

    return (height, potential), B.jit(step, (0,)), lambda s: back(s[0]), *map(B.array, tables)


def lobatto_derivative() -> np.ndarray:
    """The matrix that differentiates on the 8 Gauss-Lobatto-Legendre points."""
    half = np.array([1.0, 0.8717401485096066, 0.5917001814331423, 0.2092992179024789])
    x = np.concatenate([-half, half[::-1]])
    gaps = x[:, None] - x + np.eye(8)
    d = gaps.prod(1)[:, None] / gaps.prod(1) / gaps
    np.fill_diagonal(d, (1 / gaps).sum(1) - 1)
    return d


def spectral_elements(B: Library, m: int) -> Program:
    xp, side = B.xp, 7 * m
    shape, nodes = (m**3, 8, 8, 8), side**3

    def node(e: Array, i: Array, j: Array, k: Array) -> Array:
        x = (xp.floor((e + 0.5) / (m * m)) * 7 + i) % side
        y = (xp.floor((e + 0.5) / m) * 7 + j) % side
        return (x * side + y) * side + (e * 7 + k) % side

    def factor(seed: Array, mean: Array) -> Array:
        def at(e: Array, i: Array, j: Array, k: Array) -> Array:
            return scramble(e * 512 + i * 64 + j * 8 + k + seed) * 0.1 + mean

        return formula(B, shape, "float64", at)

    ids = formula(B, shape, "int32", node).reshape(-1)
    factors = [factor(1000 * k, float(k < 3)) for k in range(6)]
    rate = formula(B, (nodes,), "float64", lambda p: scramble(p + 6000) * 5e-6 + 4e-5)

    def along(d: Array, x: Array, axis: int) -> Array:
        if B.compiles:  # Sums of 8 terms fuse with the work around them.
            columns = d.T.reshape(8, 8, *(1,) * (3 - axis))
            lead = (slice(None),) * axis
            return sum(columns[k] * x[(*lead, slice(k, k + 1))] for k in range(8))
        if axis == 3:
            return (x.reshape(-1, 8) @ d.T).reshape(shape)
        return (d @ x.reshape(-1, 8, 8 ** (3 - axis))).reshape(shape)

    def step(
        u: Array,
        d: Array,
        ids: Array,
        rate: Array,
        rr: Array,
        ss: Array,
        tt: Array,
        rs: Array,
        rt: Array,
        st: Array,
    ) -> State:
        local = u[ids].reshape(shape)
        ur, us, ut = (along(d, local, axis) for axis in (1, 2, 3))
        wr = rr * ur + rs * us + rt * ut
        ws = rs * ur + ss * us + st * ut
        wt = rt * ur + st * us + tt * ut
        if B.name == "jax.jit":  # Or XLA may compute each of them again for every term.
            wr, ws, wt = B.jax.lax.optimization_barrier((wr, ws, wt))
        flux = along(d.T, wr, 1) + along(d.T, ws, 2) + along(d.T, wt, 3)
        return u - rate * B.add_at(xp.zeros_like(u), ids, flux.reshape(-1))

    u = formula(B, (nodes,), "float64", scramble)
    return u, B.jit(step, (0,)), lambda u: u, B.array(lobatto_derivative()), ids, rate, *factors


def laser_cavity(B: Library, n: int) -> Program:
    xp, pairs = B.xp, B.name == "torch.compile"
    x, k = np.arange(n) * (6 / n) - 3, math.tau * np.fft.fftfreq(n, 6 / n)
    radius = x[:, None] ** 2 + x**2
    transfer = B.array(np.exp(-0.25j * (k[:, None] ** 2 + k**2)).astype("complex64"))
    mirror = np.exp(-((radius / 2) ** 4) - 0.8j * radius).astype("complex64")
    field, mirror = B.array(mirror.copy()), B.array(mirror)
    pump = B.array((np.exp(-((x[:, None] - 0.2) ** 2 + (x + 0.1) ** 2)) * 0.6).astype("float32"))

    def intensity(u: Array) -> Array:
        if pairs:
            return xp.view_as_real(u).square().sum(-1)
        return u.real**2 + u.imag**2 if B.compiles else abs(u) ** 2

    def step(u: Array, pump: Array, transfer: Array, mirror: Array) -> State:
        gain = xp.exp(pump / (intensity(u) + 1)) * 0.9
        u = xp.view_as_complex(xp.view_as_real(u) * gain[..., None]) if pairs else u * gain
        for _ in range(2):
            u = B.fft.ifft2(B.fft.fft2(u) * transfer) * mirror
        return u

    return field, B.jit(step), intensity, pump, transfer, mirror
