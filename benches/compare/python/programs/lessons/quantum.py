"""Electrons and qubits."""

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def plane_wave_bands(B: Library, bands: int, n: int, projectors: int) -> Program:
    xp, k, axes = B.xp, 2 * np.pi / n, (1, 2, 3)
    square = np.minimum(np.arange(n), n - np.arange(n)) ** 2
    g2 = (square[:, None, None] + square[:, None] + square).ravel()
    sphere = np.flatnonzero(g2 <= (n // 4) ** 2)
    waves, kinetic = len(sphere), B.array(0.05 * g2[sphere])
    # The inverse transform's scale is in the potential, except in JAX, whose transform includes it.
    potential = formula(
        B,
        (n, n, n),
        "float64",
        lambda x, y, z: 0.3 * xp.cos(x * k) * xp.cos(y * (2 * k)) + 0.2 * xp.sin(z * (3 * k)),
    )
    potential, norm = (potential, None) if B.traced else (potential / n**3, "forward")
    phase = formula(B, (projectors, waves), "float64", lambda p, g: 3 * scramble(p * 53 + g + 1000))
    beta = xp.exp(1j * phase) / waves**0.5
    strength = formula(B, (projectors,), "float64", lambda p: 0.3 * xp.cos(p))
    re = formula(B, (bands, waves), "float64", lambda i, g: scramble(i * 101 + g))
    im = formula(B, (bands, waves), "float64", lambda i, g: scramble(i * 101 + g + 4000))
    psi = (re + 1j * im) * (0.1 / (1 + kinetic) ** 2)

    def step(
        psi: Array,
        sphere: Array,
        kinetic: Array,
        damping: Array,
        potential: Array,
        beta: Array,
        adjoint: Array,
        strength: Array,
    ) -> State:
        grid = B.zeros((bands, n**3), "complex128")
        if B.traced:
            grid = grid.at[:, sphere].set(psi, indices_are_sorted=True, unique_indices=True)
        else:
            grid[:, sphere] = psi
        grid = B.fft.ifftn(grid.reshape(bands, n, n, n), None, axes, norm)
        if B.name == "torch.compile":
            grid = xp.view_as_complex(xp.view_as_real(grid) * potential[..., None])
        else:
            grid *= potential
        h = B.fft.fftn(grid, None, axes).reshape(bands, -1)[:, sphere]
        h += psi * kinetic
        h += (psi @ adjoint * strength) @ beta
        h -= (h @ psi.conj().T) @ psi
        moved = psi - h * damping
        overlap = moved @ moved.conj().T
        if B.name in TORCH:
            return xp.linalg.inv_ex(xp.linalg.cholesky_ex(overlap)[0])[0] @ moved
        return xp.linalg.inv(xp.linalg.cholesky(overlap)) @ moved

    sphere, damping = B.index(B.array(sphere)), 0.5 / (1 + kinetic)
    constants = sphere, kinetic, damping, potential, beta, beta.conj().T, strength
    return psi, B.jit(step), lambda psi: psi.real, *constants


def qaoa(B: Library, qubits: int) -> Program:
    xp, size = B.xp, 1 << qubits
    i = B.arange(size)
    edges = [(q, (q + far) % qubits) for q in range(qubits) for far in (1, 5)]
    cut = sum(((i >> p) ^ (i >> q)) & 1 for p, q in edges)
    phase = B.array(np.exp(-0.2j * np.arange(len(edges) + 1)).astype("complex64"))[B.index(cut)]
    one = np.array([[np.cos(0.3), -1j * np.sin(0.3)], [-1j * np.sin(0.3), np.cos(0.3)]])
    gate = B.array(np.kron(np.kron(one, one), np.kron(one, one)).astype("complex64"))

    def step(psi: Array, phase: Array, gate: Array) -> State:
        psi *= phase
        # Each gate is one product, which also takes its qubits from the front to the back.
        for _ in range(qubits // 4):
            psi = psi.reshape(16, -1).T @ gate.T
        return psi.reshape(-1)

    return xp.ones_like(phase) * size**-0.5, B.jit(step, (0,)), lambda psi: psi.real, phase, gate
