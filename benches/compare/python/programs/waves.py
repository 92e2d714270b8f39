"""The twins of programs/waves.rs."""

import numpy as np

from libraries import Library, on_axis, total

from .common import IN, INNER, PI, TAU, Program, formula, indices, modes


def multislice(B: Library, n: int) -> Program:
    xp = B.xp

    def start(p, i, j):
        x, y = i / n - 0.3 - 3.2 * p / n, j / n - 0.5
        return B.cast(xp.exp(-30 * (x * x + y * y) + 1j * (0.2 * i + 0.1 * j)), "complex64")

    s, i, j = np.ogrid[:4, :n, :n]
    transmission = B.array(
        np.exp(0.3j * np.cos(i * (TAU / 16) + s) * np.cos(j * (TAU / 8) + 2 * s)).astype(
            np.complex64
        )
    )
    k2 = (modes(n)[:, None] / n) ** 2 + (modes(n) / n) ** 2
    propagator = B.array((np.exp(-4j * PI * k2) * (k2 < 0.11)).astype(np.complex64))

    def step(psi, transmission, propagator):
        for s in range(4):
            psi = xp.fft.ifft2(xp.fft.fft2(psi * transmission[s]) * propagator)
        return psi

    step = B.jit(step, (0,))
    return (
        B.setup(start)(*indices(B, n // 8, n, n)),
        lambda psi: step(psi, transmission, propagator),
        lambda psi: psi.real,
    )


def nls(B: Library, n: int) -> Program:
    xp, dt, size = B.xp, 1e-3, 100.0
    s, x = np.arange(8.0)[:, None], np.arange(n) * (size / n) - size / 2
    psi = B.array((1 + 0.1 * s) / np.cosh(x) * np.exp(1j * x * (0.2 * s - 0.5)))
    linear = B.array(np.exp(-0.5j * dt * (modes(n) * (TAU / size)) ** 2))

    def step(psi, linear):
        kicked = psi * xp.exp(1j * dt * abs(psi) ** 2)
        return xp.fft.ifft(xp.fft.fft(kicked) * linear)

    step = B.jit(step, (0,))
    return psi, step, lambda psi: psi.real + psi.imag, linear


def fdtd(B: Library, n: int, steps: int) -> Program:
    xp, pml, mid = B.xp, 8, n // 2
    fields = [
        formula(
            B, (n,) * 3, "float32", lambda i, j, k: 0.01 * xp.sin(0.3 * i + 0.2 * j + 0.1 * k + c)
        )
        for c in range(6)
    ]
    gain_e = formula(
        B,
        (n - 2,) * 3,
        "float32",
        lambda *at: 0.5 - 0.375 * (total([(i - mid) ** 2 for i in at]) < n * n // 16),
    )
    profile = np.exp(-0.8 * (1 - np.arange(pml) / pml) ** 3).astype(np.float32)
    decays = [
        [
            B.array(p.reshape([pml if a == axis else 1 for a in range(3)]))
            for p in (profile, profile[::-1].copy())
        ]
        for axis in range(3)
    ]

    def memories():
        return [
            B.zeros(
                tuple(pml if a == (i // 4 + 1 + i // 2 % 2) % 3 else n - 2 for a in range(3)),
                "float32",
            )
            for i in range(12)
        ]

    pulse = B.array(np.sin(0.3 * np.arange(steps)).astype(np.float32))

    def advance(to, source, psi, gain, hi, lo, decays):
        to, psi = list(to), list(psi)
        for c in range(3):
            axes = (c + 1) % 3, (c + 2) % 3
            d = [
                source[axes[1 - m]][on_axis(axes[m], hi, IN)]
                - source[axes[1 - m]][on_axis(axes[m], lo, IN)]
                for m in (0, 1)
            ]
            change = d[0] - d[1]
            for m, sign in (0, 1), (1, -1):
                for side, part in enumerate((slice(0, pml), slice(n - 2 - pml, n - 2))):
                    slab, decay, i = (
                        on_axis(axes[m], part),
                        decays[axes[m]][side],
                        4 * c + 2 * m + side,
                    )
                    psi[i] = decay * psi[i] + (decay - 1) * d[m][slab]
                    change = B.add_to(change, slab, sign * psi[i])
            to[c] = B.add_to(to[c], INNER, gain * change)
        return to, psi

    def step(state, gain_e, decays, pulse):
        e, h, psi_e, psi_h, probe, t = state
        h, psi_h = advance(h, e, psi_h, -0.5, slice(2, None), IN, decays)
        e, psi_e = advance(e, h, psi_e, gain_e, IN, slice(None, -2), decays)
        e[2] = B.add_to(e[2], (slice(mid, mid + 1),) * 3, pulse[t])
        return e, h, psi_e, psi_h, B.set(probe, t, e[2][mid + 1, mid, mid]), t + 1

    state = (
        fields[:3],
        fields[3:],
        memories(),
        memories(),
        B.zeros((steps,), "float32"),
        B.counter(),
    )
    return (
        state,
        B.jit(step, (0,)),
        lambda s: s[0][2] + s[1][0] + 0.01 * s[4].mean(),
        gain_e,
        decays,
        pulse,
    )
