"""The twins of programs/lessons/fields.rs."""

import math
from typing import Any

from libraries import Array, Function, Library

from ..common import Program, State, TAU, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def signed(i: Array, n: int) -> Array:
    """The signed offset, or frequency, of index `i` on a periodic axis of length `n`."""
    return (i + n // 2) % n - n // 2


def dense(B: Library, x: Array) -> Array:
    """`x` in row-major order, in memory of its own if it was a strided view."""
    if B.name in TORCH:
        return x.contiguous()
    return x if B.name == "jax.jit" else B.xp.ascontiguousarray(x)


def linear_map(B: Library, rule: Function) -> Any:
    """Applies `rule`, which is linear with real coefficients, to a stack of spectra.

    torch.compile fuses no complex arithmetic, so it gets the parts along a last axis.
    """
    xp = B.xp
    if B.name != "torch.compile":
        return lambda spectra, *coefficients: xp.stack(rule(spectra, *coefficients))

    def apply(spectra: Array, *coefficients: Array) -> Array:
        parts = rule(xp.view_as_real(spectra), *[c[..., None] for c in coefficients])
        return xp.view_as_complex(xp.stack(parts).contiguous())

    return apply


def homogenisation(B: Library, n: int) -> Program:
    xp, k = B.xp, TAU / n
    lambda0, mu0 = 4.5, 3.0

    def stiffness(i: Array, j: Array) -> Array:
        pattern = (
            xp.sin(i * (5.0 * k)) * xp.cos(j * (7.0 * k)) + xp.sin((i + j * 2.0) * (3.0 * k)) * 0.5
        )
        return xp.tanh(pattern * 8.0) * 2.0 + 3.0

    def length(i: Array, j: Array) -> Array:
        return xp.clip(xp.sqrt(signed(i, n) ** 2 + j**2), 1.0, None)

    mu = formula(B, (n, n), "float64", stiffness)
    nx = formula(B, (n, n // 2 + 1), "float64", lambda i, j: signed(i, n) / length(i, j))
    ny = formula(B, (n, n // 2 + 1), "float64", lambda i, j: j / length(i, j))
    strain = xp.stack([mu * 0.0 + mean for mean in (0.01, -0.003, 0.005)])

    def rule(s: Array, nx: Array, ny: Array) -> Any:
        tx, ty = s[0] * nx + s[2] * ny, s[2] * nx + s[1] * ny
        normal = (tx * nx + ty * ny) * ((lambda0 + mu0) / (lambda0 + 2.0 * mu0))
        ux, uy = (tx - normal * nx) * (1.0 / mu0), (ty - normal * ny) * (1.0 / mu0)
        return [ux * nx, uy * ny, (ux * ny + uy * nx) * 0.5]

    green = linear_map(B, rule)
    compiled = B.name in ("torch.compile", "jax.jit")

    def step(e: Array, lame: Array, shear: Array, nx: Array, ny: Array) -> State:
        pressure = (e[0] + e[1]) * lame
        if compiled:
            stress = xp.stack([pressure + e[0] * shear, pressure + e[1] * shear, e[2] * shear])
        else:
            stress = e * shear
            stress[:2] += pressure
        return e - B.fft.irfftn(green(B.fft.rfftn(stress, (n, n), (1, 2)), nx, ny), (n, n), (1, 2))

    return strain, B.jit(step, (0,)), lambda e: e, mu * mu * 0.25 + 1.0, mu * 2.0, nx, ny


def staggered_quarks(B: Library, n: int) -> Program:
    xp, lattice = B.xp, (3 * n // 2, n, n, n)

    def link(direction: Array) -> Array:
        def element(p: Array, q: Array, t: Array, z: Array, y: Array, x: Array) -> Array:
            seed = (((t * n + z) * n + y) * n + x) * 24.0 + 6.0 * direction
            phase = (scramble(seed + p) + scramble(seed + q + 3.0)) * math.pi + p * q * (TAU / 3.0)
            return xp.exp(phase * 1j) * (1.0 / math.sqrt(3.0))

        return formula(B, (3, 3, *lattice), "complex64", element)

    def wave(c: Array, t: Array, z: Array, y: Array, x: Array) -> Array:
        return xp.exp((c + t * 0.1 + z * 0.2 + y * 0.3 + x * 0.4) * 1j)

    links = [link(direction) for direction in range(4)]
    psi, source = (formula(B, (3, *lattice), "complex64", wave) for _ in range(2))

    def field(psi: Array) -> Array:
        return xp.stack([psi.real, psi.imag])

    if B.name == "torch.compile":
        # It fuses no complex arithmetic, so the parts are planes along a first axis.
        def step_planes(psi: Array, source: Array, *links: Array) -> Array:
            re, im = source[0] * 0.05 + psi[0] * 0.95, source[1] * 0.05 + psi[1] * 0.95
            for d, u in enumerate(links):
                ahead, behind, v = (
                    xp.roll(psi, -1, d + 2),
                    xp.roll(psi, 1, d + 2),
                    xp.roll(u, 1, d + 3),
                )
                for c in range(3):
                    ur, ui, vr, vi = u[0, :, c], u[1, :, c], v[0, c], v[1, c]
                    ar, ai, br, bi = ahead[0, c], ahead[1, c], behind[0, c], behind[1, c]
                    re = re - (ur * ar - ui * ai - vr * br - vi * bi) * 0.025
                    im = im - (ur * ai + ui * ar - vr * bi + vi * br) * 0.025
            return xp.stack([re, im])

        return (
            field(psi),
            B.jit(step_planes),
            lambda psi: psi,
            field(source),
            *[field(u) for u in links],
        )

    if B.name == "jax.jit":

        def step_fused(psi: Array, source: Array, *links: Array) -> Array:
            hops = 0.0
            for d, u in enumerate(links):
                ahead = xp.roll(psi, -1, d + 1)
                forward = sum(u[:, c] * ahead[c] for c in range(3))
                backward = sum(xp.conj(u[c]) * psi[c] for c in range(3))
                hops = hops + forward - xp.roll(backward, 1, d + 1)
            return psi * 0.95 + source * 0.05 - hops * 0.025

        return psi, B.jit(step_fused), field, source, *links

    # The eager libraries keep both hops' matrices, scaled and shifted, as columns, and add in place.
    columns = [dense(B, xp.swapaxes(u, 0, 1) * -0.025) for u in links]
    columns += [xp.roll((u.real - u.imag * 1j) * 0.025, 1, d + 2) for d, u in enumerate(links)]

    def step(psi: Array, source: Array, *columns: Array) -> State:
        out = psi * 0.95
        out += source
        for hop, u in enumerate(columns):
            neighbour = xp.roll(psi, -1 if hop < 4 else 1, hop % 4 + 1)
            for c in range(3):
                if B.name == "PyTorch":
                    out.addcmul_(u[c], neighbour[c])
                else:
                    out += u[c] * neighbour[c]
        return out

    return psi, step, field, source * 0.05, *columns
