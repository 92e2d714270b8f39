"""The atmosphere."""

from typing import Any

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def gauss(n: int) -> tuple[Any, ...]:
    """The nodes and weights of Gauss-Legendre quadrature."""
    x = np.cos(np.pi * (np.arange(n) + 0.75) / (n + 0.5))
    for _ in range(6):
        before, p = 1.0, x
        for k in range(2, n + 1):
            before, p = p, ((2 * k - 1) * x * p - (k - 1) * before) / k
        slope = n * (x * p - before) / (x * x - 1)
        x = x - p / slope
    return x, 2 / ((1 - x * x) * slope * slope)


def legendre(modes: int, x: Array) -> Array:
    """Orthonormal associated Legendre functions, by order, degree and node."""

    def ratio(n: Array, m: Array) -> Array:
        return abs((n * n - m * m) / (4 * n * n - 1)) ** 0.5

    table, first = np.zeros((modes, modes, len(x))), np.full(len(x), 0.5**0.5)
    for m in range(modes):
        before, p = 0.0, first
        for n in range(m, modes):
            table[m, n] = p
            before, p = p, (x * p - ratio(n, m) * before) / ratio(n + 1, m)
        first = first * np.sqrt((2 * m + 3) / (2 * m + 2) * (1 - x * x))
    return table


def spherical_harmonics(B: Library, levels: int, lats: int) -> Program:
    """The Legendre transforms are real products, with the parts of a number side by side."""
    xp, lons, modes = B.xp, 2 * lats, 2 * lats // 3
    nodes, weights = gauss(lats)
    m, n = np.arange(modes)[:, None, None], np.arange(modes)[:, None]
    gain = np.exp(-0.01j * m) / (1 + (n * (n + 1) / modes**2) ** 2)
    u = formula(
        B,
        (levels, lats, lons),
        "float64",
        lambda k, j, i: 0.5 + 0.4 * scramble((k * lats + j) * lons + i),
    )

    def step(u: Array, p: Array, weights: Array, re: Array, im: Array) -> State:
        zonal = B.fft.rfft(u * (1.05 - 0.05 * u))[..., :modes]
        if B.name in TORCH:
            zonal = xp.view_as_real(zonal).permute(2, 1, 0, 3).reshape(modes, lats, -1) * weights
            s = (p @ zonal).view(modes, modes, levels, 2)
            a, b = s[..., 0], s[..., 1]
            s = xp.stack([a * re - b * im, a * im + b * re], -1).view(modes, modes, -1)
            zonal = xp.view_as_complex((p.mT @ s).view(modes, lats, levels, 2))
        else:
            zonal = zonal.transpose(2, 1, 0) * weights
            s = p @ xp.concatenate([zonal.real, zonal.imag], -1)
            a, b = s[..., :levels], s[..., levels:]
            s = xp.einsum("mnj,mnl->mjl", p, xp.concatenate([a * re - b * im, a * im + b * re], -1))
            zonal = B.complex(s[..., :levels], s[..., levels:])
        return B.fft.irfft(B.permute(zonal, (2, 1, 0)), lons)

    def with_views(u: Array, p: Array, back: Array, weights: Array, gain: Array) -> Array:
        zonal = B.fft.rfft(u * (1.05 - 0.05 * u))[..., :modes].transpose(2, 1, 0)
        zonal = xp.multiply(zonal, weights, out=xp.empty(zonal.shape, "complex128"))
        s = (p @ zonal.view("float64")).view("complex128")
        s *= gain
        zonal = (back @ s.view("float64")).view("complex128")
        return B.fft.irfft(zonal.transpose(2, 1, 0), lons)

    p, weights = B.array(legendre(modes, nodes)), B.array(weights[:, None])
    if B.name in ("NumPy", "CuPy"):
        back = xp.ascontiguousarray(p.transpose(0, 2, 1))
        return u, with_views, lambda u: u, p, back, weights, B.array(gain)
    return u, B.jit(step, (0,)), lambda u: u, p, weights, B.array(gain.real), B.array(gain.imag)


def longwave(B: Library, layers: int, columns: int, points: int) -> Program:
    xp = B.xp
    absorption = formula(
        B, (201, points), "float32", lambda t, g: xp.exp(g * (8 / points) - 5 + t * 0.004)
    )
    planck = formula(
        B,
        (201, points),
        "float32",
        lambda t, g: ((t + 150) / 250) ** 4 * (1 + 0.5 * xp.sin(g)) / points,
    )
    path = formula(
        B,
        (layers, columns),
        "float32",
        lambda k, c: (k + 1) / layers * (1 + 0.5 * scramble(c * layers + k)),
    )[..., None]
    air = formula(
        B,
        (layers, columns),
        "float32",
        lambda k, c: 210 + k * (70 / layers) + 10 * scramble(k * columns + c),
    )

    def look_up(table: Array, temperature: Array) -> Array:
        row = xp.clip(temperature - 150, 0, 200)
        low = xp.clip(B.index(row), 0, 199)
        part = (row - B.f32(low))[..., None]
        if B.name in TORCH:
            return xp.lerp(B.F.embedding(low, table), B.F.embedding(low + 1, table), part)
        value = (table[1:] - table[:-1])[low]
        value *= part
        value += table[low]
        return value

    def sweep(flux: Array, through: Array, source: Array, reverse: Array) -> Array:
        """The broadband flux that leaves each layer."""
        if B.traced:

            def layer(flux: Array, inputs: Array) -> tuple[Any, ...]:
                flux = flux * inputs[0] + inputs[1]
                return flux, flux.sum(-1)

            return B.jax.lax.scan(layer, flux, (through, source), reverse=reverse, unroll=True)[1]
        sums = [None] * layers
        for k in range(layers - 1, -1, -1) if reverse else range(layers):
            if B.name in TORCH:
                flux = xp.addcmul(source[k], flux, through[k])
            else:
                flux = flux * through[k] + source[k]
            sums[k] = flux.sum(-1)
        return xp.stack(sums)

    def step(
        air: Array, absorption: Array, planck: Array, path: Array, surface: Array, emitted: Array
    ) -> State:
        through = xp.exp(look_up(absorption, air) * -path)
        source = (1 - through) * look_up(planck, air)
        down = sweep(xp.zeros_like(surface), through, source, False)
        up = sweep(surface, through, source, True)
        net = xp.concatenate([up, emitted]) - B.pad(down, ((1, 0), (0, 0)))
        return air + 10 * (net[1:] - net[:-1])

    surface = look_up(planck, formula(B, (columns,), "float32", lambda c: 290 + 15 * scramble(c)))
    constants = absorption, planck, path, surface, surface.sum(-1)[None]
    return air, B.jit(step), lambda air: air - 250, *constants
