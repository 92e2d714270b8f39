"""The twins of programs/inference.rs."""

import numpy as np

from libraries import Library, total

from .common import Program, formula, indices, ramp, scramble


def gmm(B: Library, n: int) -> Program:
    xp = B.xp
    x = formula(
        B,
        (n, 32),
        "float32",
        lambda i, j: scramble(i % 64 * 37 + j * 101) + 0.7 * scramble(i * 32 + j),
    )
    mean = formula(B, (64, 32), "float32", lambda i, j: 0.8 * scramble(i * 37 + j * 101))

    def step(state, x):
        mean, var, share = state
        precision, x2 = 1 / var, x * x
        constant = xp.log(share) - 0.5 * (mean * mean * precision + xp.log(var)).sum(1)
        resp = B.softmax(x @ (mean * precision).T - 0.5 * (x2 @ precision.T) + constant)
        count = resp.sum(0)[:, None] + 1e-6
        mean = resp.T @ x / count
        return mean, resp.T @ x2 / count - mean * mean + 1e-3, count[:, 0] / n

    return (
        (mean, xp.ones_like(mean), B.zeros((64,), "float32") + 1 / 64),
        B.jit(step, (0,)),
        lambda s: s[0] + s[1] + s[2][:, None],
        x,
    )


def particles(B: Library, n: int, steps: int) -> Program:
    xp = B.xp
    motion, sigma = B.array(np.eye(4) + np.eye(4, k=2)), B.array(np.array([0.3, 0.3, 0.1, 0.1]))
    p = formula(B, (n, 4), "float64", lambda i, j: scramble(4 * i + j)) + B.array(
        np.array([100, 50, 1, 0.5])
    )
    x, y = 101.0 + np.arange(steps), 50.5 + 0.5 * np.arange(steps)

    def step(state, motion, sigma, spokes, ranges, bearings):
        p, track, t = state
        p = p @ motion.T + sigma * (
            scramble(ramp(B, 4 * n).reshape(n, 4) + 977 * (t + 1))
            if n <= 4096
            else B.normal(t, (n, 4), "float64")
        )
        misfit = (xp.hypot(p[:, 0], p[:, 1]) - ranges[t]) ** 2 + (
            (xp.arctan2(p[:, 1], p[:, 0]) - bearings[t]) / 0.01
        ) ** 2
        w = xp.exp(
            -0.5 * (misfit - misfit.min())
        )  # By hand: library softmaxes are made for many short rows.
        w = w / w.sum()
        chosen = xp.clip(xp.searchsorted(xp.cumsum(w, 0), spokes), 0, n - 1)
        return p[chosen], B.set(track, t, w @ p), t + 1

    consts = (
        motion,
        sigma,
        (ramp(B, n) + 0.37) / n,
        B.array(np.hypot(x, y)),
        B.array(np.arctan2(y, x)),
    )
    return (
        (p, B.zeros((steps, 4), "float64"), B.counter()),
        B.jit(step, (0,)),
        lambda s: s[1],
        *consts,
    )


def ising(B: Library, n: int) -> Program:
    xp = B.xp
    spins = formula(B, (n, n), "int8", lambda i, j: 2.0 * (scramble(i * n + j) < 0.5) - 1)

    def hashed(t):
        return B.cast(0.5 * scramble(ramp(B, n * n).reshape(n, n) + 977 * (t + 1)) + 0.5, "float32")

    def step(state, masks):
        s, t = state
        for colour in 0, 1:
            around = xp.roll(s, 1, 0) + xp.roll(s, -1, 0) + xp.roll(s, 1, 1) + xp.roll(s, -1, 1)
            chance = xp.exp(-0.7 * B.cast(s * around, "float32"))
            draw = hashed(2 * t + colour) if n <= 64 else B.uniform(2 * t + colour, (n, n))
            s = xp.where(masks[colour] & (draw < chance), -s, s)
        return s, t + 1

    def field(state):
        bonds = state[0] * xp.roll(state[0], 1, 0) + 2
        return bonds if n <= 64 else float(B.cast(bonds, "float64").mean())

    masks = [total(indices(B, n, n)) % 2 == colour for colour in (0, 1)]
    return (spins, B.counter()), B.jit(step, (0,)), field, masks
