"""The twins of programs/particles.rs."""

import itertools
import math

import numpy as np

from libraries import Array, Library, total

from .common import TAU, Program, State, indices, modes, open_grid, rmodes, scramble


def pm(B: Library, n: int) -> Program:
    xp, dt = B.xp, 0.02
    m = [modes(n), modes(n), rmodes(n)]
    ik = open_grid(B, *[(1j * (TAU / n) * c * (abs(c) < n / 2)).astype(np.complex64) for c in m])

    def start(q: list[Array], m: list[Array]) -> tuple[Array, ...]:
        x = [
            (
                q[a]
                + 0.5
                + 0.02 * n * xp.sin((q[a] + 2 * q[(a + 1) % 3] + q[(a + 2) % 3]) * (TAU / n))
            )
            % n
            for a in range(3)
        ]
        x = [B.cast(c, "float32").reshape(-1) for c in x]
        m2 = sum(c * c for c in m)
        return x, B.cast(
            B.cast(m2 > 0, "float64") / xp.clip(m2, 1.0, None) * (n / TAU) ** 2, "float32"
        )

    x, green = B.setup(start)(indices(B, n, n, n), open_grid(B, *m))
    v = [B.zeros(n**3, "float32") for _ in range(3)]

    def step(state: State, green: Array, ik: list[Array]) -> State:
        x, v = state
        low = [xp.floor(c) for c in x]
        cell = [(B.cast(c, "int32") % n, (B.cast(c, "int32") + 1) % n) for c in low]
        share = [(1 - (c - lo), c - lo) for c, lo in zip(x, low)]
        corners = [
            (
                (cell[0][a] * n + cell[1][b]) * n + cell[2][c],
                share[0][a] * share[1][b] * share[2][c],
            )
            for a, b, c in itertools.product((0, 1), repeat=3)
        ]
        rho = B.zeros(n**3, "float32")
        for at, weight in corners:
            rho = B.add_at(rho, at, weight)
        phi = xp.fft.rfftn(rho.reshape(n, n, n)) * green
        force = [xp.fft.irfftn(k * phi, (n, n, n), (0, 1, 2)).reshape(-1) for k in ik]
        v = [c + dt * sum(f[at] * weight for at, weight in corners) for c, f in zip(v, force)]
        return [(c + dt * d) % n for c, d in zip(x, v)], v

    step = B.jit(step, (0,))
    return (x, v), lambda s: step(s, green, ik), lambda s: s[1][0]


def pk(B: Library, n: int) -> Program:
    xp = B.xp

    def start(i: Array, j: Array, k: Array, m: list[Array]) -> tuple[Array, ...]:
        rho = B.cast(xp.sin((7 * i * i + 3 * j * j + 5 * k * k + i * j * k) % 101), "float32")
        radius = xp.sqrt(sum(c * c for c in m)).reshape(-1)
        bins = B.cast(xp.floor(radius + 0.5), "int32")
        return rho, bins, xp.clip(B.bincount(bins, 0 * radius + 1, n), 1.0, None)

    consts = B.setup(start)(*indices(B, n, n, n), open_grid(B, modes(n), modes(n), rmodes(n)))

    def step(rho: Array, bins: Array, count: int) -> Array:
        power = B.cast(abs(xp.fft.rfftn(rho)) ** 2, "float64")
        return B.bincount(bins, power.reshape(-1), n) / count

    step = B.jit(step)
    return None, lambda _: step(*consts), xp.log1p


def mc(B: Library, n: int) -> Program:
    """Each library draws its own normals, so only the mean payoff can be compared."""
    xp, dt, rate, sigma = B.xp, 1 / 52, 0.05, 0.2

    def step(state: State) -> State:
        s, paths, t = state
        z = B.normal(t, (n,), "float32")
        s = s * xp.exp((rate - sigma**2 / 2) * dt + sigma * math.sqrt(dt) * z)
        return s, paths + s, t + 1

    state = B.zeros(n, "float32") + 100, B.zeros(n, "float32"), B.counter()
    return state, B.jit(step, (0,)), lambda s: float(xp.clip(s[1] / s[2] - 100, 0.0, None).mean())


def pic(B: Library, n: int) -> Program:
    xp, dt = B.xp, 0.1

    def start(i):
        def place(stride):
            q = i * stride % 1.0 * n
            return (q + 1 + xp.sin(q * (TAU / 32))) % n

        state = (
            place(0.7548776662466927),
            place(0.5698402909980532),
            0.3 * scramble(i),
            0.3 * scramble(3 * i + 1),
        )
        return tuple(B.cast(c, "float32") for c in state)

    # The field of a unit of deposit, without the mean and the Nyquist modes.
    m = np.ix_(modes(n), rmodes(n))
    m2 = np.maximum(m[0] ** 2 + m[1] ** 2, 1)
    gains = [
        B.array((c * (abs(c) < n / 2) / m2 * (1j * n / TAU / 16)).astype(np.complex64)) for c in m
    ]

    def step(state, gains):
        x, y, vx, vy = state
        lx, ly = xp.floor(x), xp.floor(y)
        fx, fy = x - lx, y - ly
        i0, j0 = B.cast(lx, "int32") % n, B.cast(ly, "int32") % n
        i1, j1 = (i0 + 1) % n, (j0 + 1) % n
        corners = [
            (i0 * n + j0, (1 - fx) * (1 - fy)),
            (i0 * n + j1, (1 - fx) * fy),
            (i1 * n + j0, fx * (1 - fy)),
            (i1 * n + j1, fx * fy),
        ]
        rho = B.zeros(n * n, "float32")
        for at, weight in corners:
            rho = B.add_at(rho, at, weight)
        spectrum = xp.fft.rfft2(rho.reshape(n, n))
        fields = [xp.fft.irfft2(spectrum * gain, (n, n)).reshape(-1) for gain in gains]
        ex, ey = [total(field[at] * weight for at, weight in corners) for field in fields]
        vx, vy = vx - dt * ex, vy - dt * ey
        return (x + dt * vx) % n, (y + dt * vy) % n, vx, vy

    step = B.jit(step, (0,))
    return (
        B.setup(start)(*indices(B, 16 * n * n)),
        lambda s: step(s, gains),
        lambda s: s[2] + 0.5 * s[3],
    )


def nbody(B: Library, n: int) -> Program:
    dt, softening = 0.01, 0.01
    i, a = np.ix_(np.arange(n, dtype=np.float64), np.arange(3.0))
    x, v, mass = (
        B.array(c.astype(np.float32))
        for c in (
            2 * ((i + 1) * np.exp(-0.1993 * (a + 1)) % 1) - 1,
            0.05 * scramble(3 * i + a),
            (1 + 0.5 * np.sin(i[:, 0])) / n,
        )
    )

    def step(state, mass):
        x, v = state
        d = x[None, :, :] - x[:, None, :]
        pull = mass * ((d * d).sum(-1) + softening) ** -1.5
        v = v + dt * (d * pull[:, :, None]).sum(1)
        return x + dt * v, v

    step = B.jit(step)
    return (x, v), lambda s: step(s, mass), lambda s: s[1]
