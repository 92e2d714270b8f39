"""Metals, aerosols and open quantum systems."""

from itertools import product

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble
from .sensing import TORCH


def embedded_atom(B: Library, cells: int) -> Program:
    xp = B.xp
    lattice, r0, repulsion, hopping, p, q = 3.615, 2.556, 0.0855, 1.224, 10.96, 2.278
    dt, mobility = 2.0, 9.6485e-3 / 63.546
    atoms, side, length = 4 * cells**3, 2 * cells, lattice * cells
    sites = np.indices((side,) * 3, "int32").reshape(3, -1).T
    sites = sites[sites.sum(1) % 2 == 0]
    shells = [
        to
        for to in product(range(-2, 3), repeat=3)
        if sum(to) % 2 == 0 and 1 <= sum(x * x for x in to) <= 8
    ]
    near = [((sites + to) % side) @ [side * side, side, 1] // 2 for to in shells]
    neighbours = B.array(np.stack(near, 1).astype("int32"))
    # Components come first, so that every pass is over whole rows.
    x = B.array(np.ascontiguousarray(sites.T) * lattice / 2)
    v = formula(B, (3, atoms), "float64", lambda a, i: scramble(i * 3 + a) * 0.005)

    def step(state: State, neighbours: Array) -> State:
        x, v = state
        d = x[:, neighbours]
        d -= x[:, :, None]
        d -= xp.round(d / length) * length
        r = xp.sqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2])
        strain = r / r0 - 1
        density = xp.exp(strain * (-2 * q)) * hopping**2
        slope = (q / r0) / xp.sqrt(density.sum(1))
        pull = density * (slope[:, None] + slope[neighbours])
        push = xp.exp(strain * -p) * (2 * repulsion * p / r0)
        v = v + ((pull - push) / r * d).sum(2) * (dt * mobility)
        return x + v * dt, v

    return (x, v), B.jit(step, donate=(0,)), lambda state: state[1].T, neighbours


def coagulation(B: Library, n: int) -> Program:
    xp, dt = B.xp, 0.01
    radius = np.maximum(np.arange(n), 1.0) ** (1 / 3)
    factors = B.array(np.stack([np.ones(n), radius, 1 / radius]))
    partners = B.array(np.stack([np.full(n, 2.0), 1 / radius, radius]))
    source = B.array((np.arange(n) == 1).astype("float64"))
    first = formula(B, (n,), "float64", lambda k: k * xp.exp(k * -0.1) * 0.01)

    def rate(c: Array, factors: Array, partners: Array, source: Array) -> Array:
        weighted = factors * c
        s = B.fft.rfft(weighted, 2 * n)
        if B.name == "torch.compile":
            re, im = xp.view_as_real(s).unbind(-1)
            real = re[0] * re[0] - im[0] * im[0] + re[1] * re[2] - im[1] * im[2]
            imag = 2 * re[0] * im[0] + re[1] * im[2] + im[1] * re[2]
            pairs = xp.view_as_complex(xp.stack([real, imag], -1))
        else:
            pairs = s[0] * s[0] + s[1] * s[2]
        moments = weighted.sum(1)
        loss = (moments[:, None] * partners).sum(0) if B.compiles else moments @ partners
        return B.fft.irfft(pairs, 2 * n)[:n] - c * loss + source

    def step(c: Array, *constants: Array) -> State:
        return c + rate(c + rate(c, *constants) * (0.5 * dt), *constants) * dt

    return first, B.jit(step), lambda c: c, factors, partners, source


def lindblad(B: Library, n: int) -> Program:
    xp, dt, loss, heating = B.xp, 0.005, 0.24, 0.04
    k = np.arange(n)
    lower = np.diag(np.sqrt(k[1:]), 1)
    hamiltonian = np.diag(0.01 * k * (k - 1) - 0.5 * k) + lower + lower.T
    jumps = np.stack([lower * loss**0.5, lower.T * heating**0.5]).astype("complex128")
    drift = -0.5 * np.einsum("kji,kjl->il", jumps, jumps) - 1j * hamiltonian
    operators = drift, drift.conj().T, jumps, jumps.conj().transpose(0, 2, 1)
    first = np.zeros((n, n), "complex128")
    first[0, 0] = 1

    def rate(rho: Array, drift: Array, drift_h: Array, jumps: Array, jumps_h: Array) -> Array:
        jumped = (jumps @ rho @ jumps_h).sum(0)
        if B.name == "PyTorch":
            return jumped.addmm_(drift, rho).addmm_(rho, drift_h)
        return drift @ rho + rho @ drift_h + jumped

    def plus(y: Array, a: Array, x: Array) -> Array:
        return xp.add(y, x, alpha=a) if B.name in TORCH else y + a * x

    def step(rho: Array, *operators: Array) -> State:
        k1 = rate(rho, *operators)
        k2 = rate(plus(rho, 0.5 * dt, k1), *operators)
        k3 = rate(plus(rho, 0.5 * dt, k2), *operators)
        k4 = rate(plus(rho, dt, k3), *operators)
        return plus(rho, dt / 6, plus(k1 + k4, 2.0, k2 + k3))

    constants = [B.array(np.ascontiguousarray(a)) for a in operators]
    return B.array(first), B.jit(step), lambda rho: rho.real + rho.imag, *constants
