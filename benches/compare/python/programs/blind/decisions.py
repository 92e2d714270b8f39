"""Classifying, controlling and estimating."""

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble

TORCH = "PyTorch", "torch.compile"


def boosted_trees(B: Library, pixels: int, trees: int, depth: int) -> Program:
    xp, width = B.xp, 1 << depth

    def table(name: Array, seed: Array, f: Array) -> Array:
        return formula(B, (trees * width,), name, lambda k: f(scramble(k + seed)))

    bands = formula(B, (pixels, 24), "float32", lambda p, f: scramble(p * 24 + f))
    feature = B.index(table("int32", 100, lambda x: xp.floor(x * 11.999 + 12.0001)))
    threshold = table("float32", 3000, lambda x: x * 0.5 + 3e-5)
    leaves = table("float32", 6000, lambda x: x * 0.2)
    start = B.array(np.arange(trees, dtype="int32")[None] * width)

    def pick(bands: Array, band: Array) -> Array:
        if B.name in TORCH:
            return bands.gather(1, band.expand(pixels, trees))
        if B.name == "jax.jit":
            return xp.take_along_axis(bands, band, 1, mode="promise_in_bounds")
        return xp.take_along_axis(bands, band, 1)

    def look(values: Array, at: Array) -> Array:
        if B.name == "PyTorch":  # This takes 32-bit indices as they are.
            return values.index_select(0, at.reshape(-1)).reshape(at.shape)
        return values[at]

    def step(
        _: State, bands: Array, feature: Array, threshold: Array, leaves: Array, start: Array
    ) -> State:
        node = xp.ones_like(start)
        for _ in range(depth):
            at = start + node
            node = node * 2 + (pick(bands, look(feature, at)) > look(threshold, at))
        return B.special.expit(look(leaves, node + (start - width)).sum(1))

    constants = bands, feature, threshold, leaves, start
    return B.zeros((pixels,), "float32"), B.jit(step), lambda x: x, *constants


def predictive_control(B: Library, batch: int, n: int, m: int) -> Program:
    xp, rho, sigma, alpha = B.xp, 0.5, 0.001, 1.6
    a = formula(B, (m, n), "float64", lambda i, j: scramble(i * n + j) * 0.2)
    cost = np.exp(abs(np.arange(n)[:, None] - np.arange(n)) * -0.5) + np.eye(n) * 0.501
    inverse = B.f32(xp.linalg.inv(B.array(cost) + 0.5 * (a.T @ a)))
    q = formula(B, (batch, n), "float32", lambda p, j: scramble(p * n + j + 4000))
    upper = formula(B, (batch, m), "float32", lambda p, i: scramble(p * m + i) * 0.2 + 0.6)

    def step(state: State, a: Array, inverse: Array, q: Array, lower: Array, upper: Array) -> State:
        x, z, y = state
        if B.name == "PyTorch":
            right = xp.addmm(xp.add(q, x, alpha=-sigma), xp.add(y, z, alpha=-rho), a)
            negated = right @ inverse
            relaxed = xp.addmm(z, negated, a.T, beta=1 - alpha, alpha=-alpha)
            z = xp.add(relaxed, y, alpha=1 / rho).clamp_(lower, upper)
            return x.mul_(1 - alpha).sub_(negated, alpha=alpha), z, y.add_(relaxed - z, alpha=rho)
        solved = (sigma * x - q + (rho * z - y) @ a) @ inverse
        relaxed = alpha * (solved @ a.T) + (1 - alpha) * z
        z = xp.clip(relaxed + y / rho, lower, upper)
        return alpha * solved + (1 - alpha) * x, z, y + rho * (relaxed - z)

    first = tuple(B.zeros((batch, k), "float32") for k in (n, m, m))
    return first, B.jit(step), lambda s: s[0], B.f32(a), inverse, q, upper - 1.2, upper


def attitude_filter(B: Library, sensors: int, samples: int) -> Program:
    xp, dt = B.xp, 0.01

    def sample(t: Array, s: Array, kind: Array, axis: int) -> Array:
        channel = s * 9 + kind * 3 + axis
        sway = xp.sin(t * 0.02 + channel) * 0.3
        return (kind + axis == 3) + sway + scramble(t * 37 + channel) * 0.02

    records = formula(B, (samples, sensors, 3, 3), "float32", sample)
    references = B.array(np.float32([[[0, 0, 1], [0, 1, 0]]]))
    cross = xp.linalg.cross if B.name in TORCH else xp.cross

    def unit(x: Array) -> Array:
        return x / xp.linalg.norm(x, axis=-1, keepdims=True)

    def step(state: State, records: Array, references: Array) -> State:
        q, bias, t = state
        record = records[t].reshape(sensors, 3, 3)
        w, v = q[:, :1], q[:, 1:]
        twist = 2 * cross(v[:, None], references)
        expected = references - w[:, None] * twist + cross(v[:, None], twist)
        error = cross(unit(record[:, 1:]), expected).sum(1)
        bias = bias - 0.3 * dt * error
        half = (record[:, 0] - bias + 2 * error) * (0.5 * dt)
        q = xp.concatenate([w - (v * half).sum(1)[:, None], v + w * half + cross(v, half)], 1)
        return unit(q), bias, t + 1

    q = B.array(np.tile(np.float32([1, 0, 0, 0]), (sensors, 1)))
    first = q, B.zeros((sensors, 3), "float32"), B.counter()
    return first, B.jit(step), lambda s: xp.concatenate(s[:2], 1), records, references
