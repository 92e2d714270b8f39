"""The twins of programs/equations.rs."""

import numpy as np

from libraries import Library, on_axis, total

from .common import IN, INNER, TAU, Program, formula, indices, modes, open_grid, rmodes, scramble


def multigrid(B: Library, n: int) -> Program:
    xp, h = B.xp, 1 / n

    def neighbours(u):
        return total(
            [
                u[on_axis(a, slice(None, -2), IN)] + u[on_axis(a, slice(2, None), IN)]
                for a in range(3)
            ]
        )

    def smooth(u, f, h, colours, sweeps):
        for mine in colours * sweeps:
            u = B.set(u, INNER, xp.where(mine, (neighbours(u) + h * h * f[INNER]) / 6, u[INNER]))
        return u

    def cycle(u, f, h, masks):
        if len(masks) == 1:
            return smooth(u, f, h, masks[0], 4)
        u = smooth(u, f, h, masks[0], 2)
        r = f[INNER] + (neighbours(u) - 6 * u[INNER]) / (h * h)
        for a in range(3):
            r = (
                0.25 * (r[on_axis(a, slice(0, -2, 2))] + r[on_axis(a, slice(2, None, 2))])
                + 0.5 * r[on_axis(a, slice(1, -1, 2))]
            )
        coarse = B.pad(r, ((1, 1),) * 3)
        e = cycle(xp.zeros_like(coarse), coarse, 2 * h, masks[1:])
        for a in range(3):
            e = B.interleave(
                e, 0.5 * (e[on_axis(a, slice(None, -1))] + e[on_axis(a, slice(1, None))]), a
            )
        return smooth(u + e, f, h, masks[0], 2)

    f = formula(
        B,
        (n + 1,) * 3,
        "float64",
        lambda i, j, k: 100 * xp.sin(7 * h * i) * xp.cos(5 * h * j + 3 * h * k),
    )
    parities = [
        total(indices(B, *((n >> level) - 1,) * 3)) % 2 for level in range(n.bit_length() - 2)
    ]
    masks = [[p == 0, p == 1] for p in parities]
    return (
        xp.zeros_like(f),
        B.jit(lambda u, f, masks: cycle(u, f, h, masks), (0,)),
        lambda u: u,
        f,
        masks,
    )


def cahn(B: Library, n: int) -> Program:
    xp, dt, kappa = B.xp, 0.5, 1.0

    def start(i, j, k, m):
        waves = xp.sin(i * (TAU / 12)) * xp.cos(j * (TAU / 24)) + xp.sin(
            k * (TAU / 12) + j * (TAU / 24)
        )
        c = B.cast(0.2 * waves + 0.1 * scramble((i * n + j) * n + k), "float32")
        k2 = B.cast(total((a * (TAU / n)) ** 2 for a in m), "float32")
        return c, xp.fft.rfftn(c), k2, 1 + dt * kappa * k2 * k2

    c, spectrum, k2, denominator = B.setup(start)(
        *indices(B, n, n, n), open_grid(B, modes(n), modes(n), rmodes(n))
    )

    def step(state, k2, denominator):
        c, spectrum = state
        spectrum = (spectrum - dt * k2 * xp.fft.rfftn(c * c * c - c)) / denominator
        return xp.fft.irfftn(spectrum, (n, n, n), (0, 1, 2)), spectrum

    step = B.jit(step, (0,))
    return (c, spectrum), lambda s: step(s, k2, denominator), lambda s: s[0]


def neurons(B: Library, n: int, steps: int) -> Program:
    xp, dt = B.xp, 0.025
    source = formula(B, (n, 32), "int32", lambda i, j: (i * 7 + j * j * 131 + 1) % n)
    strength = formula(B, (n, 32), "float64", lambda i, j: 0.002 * (1 + scramble(i * 32 + j)))
    drive, v = (
        formula(B, (n,), "float64", lambda i: 9 + 3 * scramble(i + 50)),
        formula(B, (n,), "float64", lambda i: -65 + 5 * scramble(i)),
    )

    def gate(x, alpha, beta):
        rate = alpha + beta
        rest = alpha / rate
        return rest + (x - rest) * xp.exp(-dt * rate)

    def step(state, source, strength, drive):
        v, m, h, k, s, trace, t = state
        sodium, potassium = 120 * m**3 * h, 36 * k**4
        g = sodium + potassium + 0.3 + (strength * s[source]).sum(1)
        rest = (50 * sodium - 77 * potassium - 0.3 * 54.4 + drive) / g
        m = gate(m, -0.1 * (v + 40) / xp.expm1(-0.1 * (v + 40)), 4 * xp.exp((v + 65) / -18))
        h = gate(h, 0.07 * xp.exp((v + 65) / -20), 1 / (1 + xp.exp(-0.1 * (v + 35))))
        k = gate(k, -0.01 * (v + 55) / xp.expm1(-0.1 * (v + 55)), 0.125 * xp.exp((v + 65) / -80))
        s = s + dt * (5 * (1 - s) / (1 + xp.exp(-0.5 * v)) - 0.2 * s)
        v = rest + (v - rest) * xp.exp(-dt * g)
        return v, m, h, k, s, B.set(trace, t, v.mean()), t + 1

    state = (
        v,
        *[xp.zeros_like(v) + x for x in (0.05, 0.6, 0.32, 0.0)],
        B.zeros((steps,), "float64"),
        B.counter(),
    )
    return state, B.jit(step, (0,)), lambda s: s[0] + s[5].mean(), source, strength, drive


def dopri(B: Library, n: int) -> Program:
    xp = B.xp
    rows = [
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
    error_row = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]

    def blend(row, k):
        return total([a * x for a, x in zip(row, k) if a != 0])

    def rate(y):
        uuv = y[0] * y[0] * y[1]
        laplacian = (
            xp.roll(y, 1, 1) + xp.roll(y, -1, 1) + xp.roll(y, 1, 2) + xp.roll(y, -1, 2) - 4 * y
        )
        return 0.5 * laplacian + xp.stack([1 + uuv - 4 * y[0], 3 * y[0] - uuv])

    def attempt(y, slope, h):
        k = [slope]
        for row in rows:
            trial = y + h * blend(row, k)
            k.append(rate(trial))
        scaled = h * blend(error_row, k) / (1e-8 + 1e-8 * xp.maximum(abs(y), abs(trial)))
        return trial, k[6], xp.sqrt((scaled * scaled).mean())

    def traced_step(state):  # The controller stays on the device.
        y, slope, h = state
        trial, next_slope, error = attempt(y, slope, h)
        return (
            xp.where(error <= 1, trial, y),
            xp.where(error <= 1, next_slope, slope),
            h * xp.clip(0.9 * error**-0.2, 0.2, 5),
        )

    jitted = B.jit(attempt)

    def host_step(state):
        y, slope, h = state
        trial, next_slope, error = jitted(y, slope, B.scalar(h))
        error = float(error)
        return *((trial, next_slope) if error <= 1 else (y, slope)), h * min(
            max(0.9 * error**-0.2, 0.2), 5
        )

    y = formula(
        B,
        (2, n, n),
        "float64",
        lambda c, i, j: 1 + 2 * c + 0.5 * xp.sin(TAU / n * i + c) * xp.cos(2 * TAU / n * j),
    )
    h, step = (
        (B.array(np.float64(0.01)), B.jit(traced_step, (0,))) if B.traced else (0.01, host_step)
    )
    return (y, B.setup(rate)(y), h), step, lambda s: s[0]
