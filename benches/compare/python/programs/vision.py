"""The twins of programs/vision.rs."""

import math

import numpy as np

from libraries import Library

from .common import Program, formula, indices, open_grid, scramble


def tv(B: Library, n: int) -> Program:
    xp, shape, tau, weight = B.xp, (16, n, n), 0.24, 0.1

    def start(s, i, j):
        tiles = B.cast(xp.sin(0.2 * i + s + 0.5) * xp.cos(0.15 * j) > 0.1, "float64")
        return B.cast(tiles + 0.2 * scramble((s * n + i) * n + j), "float32")

    f = B.setup(start)(*indices(B, *shape))

    def divergence(px, py):
        return (
            px
            - B.pad(px[:, :-1], ((0, 0), (1, 0), (0, 0)))
            + py
            - B.pad(py[:, :, :-1], ((0, 0), (0, 0), (1, 0)))
        )

    def step(state, f):
        px, py = state
        u = f - divergence(px, py)
        gx = B.pad(u[:, 1:] - u[:, :-1], ((0, 0), (0, 1), (0, 0)))
        gy = B.pad(u[:, :, 1:] - u[:, :, :-1], ((0, 0), (0, 0), (0, 1)))
        norm = 1 + tau / weight * xp.sqrt(gx * gx + gy * gy)
        return (px - tau * gx) / norm, (py - tau * gy) / norm

    step = B.jit(step)  # Not donated, as in `shallow`.
    return (
        (B.zeros(shape, "float32"), B.zeros(shape, "float32")),
        lambda s: step(s, f),
        lambda s: divergence(*s),
    )


def warp(B: Library, n: int) -> Program:
    xp, sin, cos, centre = B.xp, math.sin(0.3), math.cos(0.3), (n - 1) / 2

    def start(s, i, j):
        return B.cast(
            xp.sin(0.3 * i + s) * xp.cos(0.2 * j) + 0.2 * scramble((s * n + i) * n + j), "float32"
        )

    images = B.setup(start)(*indices(B, 32, n, n))
    rows, columns = open_grid(B, *[np.arange(n, dtype=np.float32)] * 2)

    def step(images, rows, columns):
        i, j = rows - centre, columns - centre
        y, x = (
            xp.clip(cos * i - sin * j + centre, 0.0, n - 1.0),
            xp.clip(sin * i + cos * j + centre, 0.0, n - 1.0),
        )
        ly, lx = xp.floor(y), xp.floor(x)
        fy, fx = y - ly, x - lx
        y0, x0 = B.cast(ly, "int64"), B.cast(lx, "int64")
        y1, x1 = xp.clip(y0 + 1, 0, n - 1), xp.clip(x0 + 1, 0, n - 1)
        top = images[:, y0, x0] * (1 - fx) + images[:, y0, x1] * fx
        bottom = images[:, y1, x0] * (1 - fx) + images[:, y1, x1] * fx
        return top * (1 - fy) + bottom * fy

    step = B.jit(step)
    return None, lambda _: step(images, rows, columns), lambda out: out


def flow(B: Library, n: int) -> Program:
    xp = B.xp

    def scene(i, j):
        return (
            xp.sin(0.11 * i) * xp.cos(0.13 * j)
            + 0.5 * xp.sin(0.31 * i + 0.23 * j)
            + 0.3 * xp.cos(0.4 * i - 0.5 * j)
        )

    first = formula(B, (n, n), "float32", scene)
    second = formula(
        B, (n, n), "float32", lambda i, j: scene(i - 1.5 - xp.sin(0.02 * j), j + xp.cos(0.03 * i))
    )

    def estimate(fixed, moving, level, ramp):
        if level == 0:
            u, v = xp.zeros_like(fixed), xp.zeros_like(fixed)
        else:
            u, v = [
                B.double(2 * x)
                for x in estimate(
                    B.blur(fixed)[::2, ::2], B.blur(moving)[::2, ::2], level - 1, ramp
                )
            ]
        at = ramp[: len(fixed)]
        for _ in range(3):
            warped = B.sample(moving, at[:, None] + u, at + v)
            gi, gj = B.gradient(warped)
            error = gi * u + gj * v + fixed - warped
            a, c, d, p, q = [
                B.box(x, 15) for x in (gi * gi, gi * gj, gj * gj, gi * error, gj * error)
            ]
            a, d = a + 1e-3, d + 1e-3
            det = a * d - c * c
            u, v = (d * p - c * q) / det, (a * q - c * p) / det
        return u, v

    step = B.jit(lambda _, first, second, ramp: estimate(first, second, 3, ramp), (0,))
    return (
        (xp.zeros_like(first), xp.zeros_like(first)),
        step,
        lambda s: s[0] + 0.5 * s[1],
        first,
        second,
        B.f32(B.arange(n)),
    )


def matching(B: Library, n: int, steps: int) -> Program:
    xp, m, angles = B.xp, n // 16, 32
    centre = (m - 1) / 2

    def shape(x, y):
        return xp.exp(-3 * (x * x + y * y)) * xp.sin(5 * x + 3 * y * y + 0.5)

    image = formula(
        B, (n, n), "float32", lambda i, j: xp.sin(0.3 * i) * xp.cos(0.2 * j) + scramble(i * n + j)
    )
    template = formula(B, (m, m), "float32", lambda i, j: shape(i / centre - 1, j / centre - 1))
    turn, offset = (
        formula(B, (angles, 1, 1), "float32", lambda a, _, __: a),
        formula(B, (m,), "float32", lambda i: i - centre),
    )

    def step(state, spectrum, template, turn, offset):
        best, which, sums, squares, t = state
        theta = (turn + t * angles) * 0.007
        cos, sin, i, j = xp.cos(theta), xp.sin(theta), offset[:, None], offset
        rotated = B.sample(template, cos * i - sin * j + centre, sin * i + cos * j + centre)
        unit = (rotated - rotated.mean((1, 2))[:, None, None]) / (B.std(rotated, (1, 2)) * m)
        score = xp.fft.irfft2(spectrum * xp.fft.rfft2(unit, (n, n)).conj(), (n, n))
        top, at = B.max_and_argmax(score)
        return (
            xp.maximum(top, best),
            xp.where(top > best, at + t * angles, which),
            sums + score.sum(0),
            squares + (score * score).sum(0),
            t + 1,
        )

    def field(s):
        return (
            s[0]
            + xp.sqrt(s[3] / (steps * angles))
            + s[2] / (steps * angles)
            + 1e-4 * B.cast(s[1], "float32")
        )

    state = (
        xp.zeros_like(image) - 1e30,
        B.zeros((n, n), "int64"),
        xp.zeros_like(image),
        xp.zeros_like(image),
        B.counter(),
    )
    return state, B.jit(step, (0,)), field, xp.fft.rfft2(image), template, turn, offset


def nlmeans(B: Library, n: int) -> Program:
    xp = B.xp
    image = formula(
        B,
        (n, n),
        "float32",
        lambda i, j: xp.sin(0.05 * i) * xp.cos(0.07 * j) + 0.2 * scramble(i * n + j),
    )

    def step(_, image):
        padded, sums, weights = (
            B.pad(image, ((3, 3), (3, 3)), "edge"),
            xp.zeros_like(image),
            xp.zeros_like(image),
        )
        for i in range(7):
            for j in range(7):
                shifted = padded[i : i + n, j : j + n]
                w = xp.exp(-25 * B.box((image - shifted) ** 2, 5))
                sums += w * shifted
                weights += w
        return sums / weights

    return xp.zeros_like(image), B.jit(step, (0,)), lambda out: out, image
