"""The twins of programs/lessons/small.rs."""

import math

from libraries import Library

from ..common import Program, formula, scramble


def liquid_structure(B: Library, n: int) -> Program:
    # None of the GPU libraries has a sine transform of type 1. It is -2 times the imaginary part of a padded
    # real transform, on a grid that also has the origin, whose weight is zero.
    xp, extent = B.xp, 20.48
    dr, dk = extent / n, math.pi / extent
    i = formula(B, (n,), "float64", lambda i: i)
    inverse = xp.clip(i, 0.0, 1.0) / xp.clip(i, 1.0, None)
    r, k = i * dr, i * dk
    to_k = inverse * (-4.0 * math.pi * dr / dk)
    to_r = inverse * (-0.2 * dk / (2.0 * math.pi**2 * dr))
    density = formula(B, (8, 1), "float64", lambda i, j: i * 0.05 + 0.1 + j)

    def sines(x):
        spectrum = B.fft.rfft(x, 2 * n)
        return xp.view_as_real(spectrum)[:, :n, 1] if B.name == "torch.compile" else spectrum.imag[:, :n]

    def step(gamma, potential, density, r, k, to_k, to_r):
        direct = sines((xp.expm1(gamma - potential) - gamma) * r) * to_k
        scaled = density * direct
        return gamma * 0.8 + sines(scaled * direct / (1.0 - scaled) * k) * to_r

    constants = (xp.exp(-r * r) * 2.0, density, r, k, to_k, to_r)
    return B.zeros((8, n), "float64"), B.jit(step), lambda gamma: gamma[:, 1:], *constants


def power_grid(B: Library, n: int) -> Program:
    xp, dt = B.xp, 0.02

    def admittance(i, j):
        return xp.exp(xp.abs(i - j) * (-20.0 / n)) * (40.0 / n) * (scramble((i + 1.0) * (j + 1.0)) * 0.5 + 1.0)

    coupling = formula(B, (n, n), "float32", admittance)
    power = formula(B, (n,), "float32", lambda i: xp.sin(i * 1.7) * 0.5)
    state = (formula(B, (n,), "float32", lambda i: scramble(i) * 0.3), B.zeros((n,), "float32"))

    def step(state, coupling, power):
        angle, speed = state
        sin, cos = xp.sin(angle), xp.cos(angle)
        if B.name == "PyTorch":
            drive = xp.addcmul(power, cos, coupling @ sin).addcmul_(sin, coupling @ cos, value=-1.0)
            speed.mul_(1.0 - 0.5 * dt).add_(drive, alpha=dt)
            return angle.add_(speed, alpha=dt), speed
        if B.name in ("torch.compile", "jax.jit"):
            # As sums, both products fuse with the rest.
            flow = cos * (coupling * sin).sum(1) - sin * (coupling * cos).sum(1)
        else:
            flow = cos * (coupling @ sin) - sin * (coupling @ cos)
        speed = speed * (1.0 - 0.5 * dt) + (flow + power) * dt
        return angle + speed * dt, speed

    return state, B.jit(step), lambda state: state[0], coupling, power


def glacier(B: Library, n: int) -> Program:
    xp, dt, inside = B.xp, 0.1, (slice(1, -1), slice(1, -1))
    bed = formula(B, (n, 3 * n // 2), "float64", lambda i, j: xp.sin(i * 0.11) * xp.cos(j * 0.07) * 0.5 + 0.5)
    # The halves of all the means, the flow law's constant and the time step.
    scale = 0.25**5 * 0.25 * 0.5 * 10.0 * dt

    def pair_x(a):
        return a[1:] + a[:-1]

    def pair_y(a):
        return a[:, 1:] + a[:, :-1]

    def step(ice, bed):
        surface = ice + bed
        sx, sy = surface[1:] - surface[:-1], surface[:, 1:] - surface[:, :-1]
        diffusivity = pair_x(pair_y(ice)) ** 5 * (pair_y(sx) ** 2 + pair_x(sy) ** 2) * scale
        qx, qy = pair_y(diffusivity) * sx[:, 1:-1], pair_x(diffusivity) * sy[1:-1]
        balance = xp.clip((surface[inside] - 0.7) * (0.01 * dt), None, 0.003 * dt)
        change = qx[1:] - qx[:-1] + qy[:, 1:] - qy[:, :-1] + balance
        return B.set(ice, inside, xp.clip(ice[inside] + change, 0.0, None))

    return xp.clip(bed - 0.4, 0.0, None) * 0.5, B.jit(step), lambda ice: ice, bed
