"""The twins of programs/fluids.rs."""

import numpy as np

from libraries import Library, on_axis, total

from .common import TAU, Program, formula, indices, modes, rmodes


def shallow(B: Library, n: int) -> Program:
    xp, k = B.xp, TAU / 64

    def start(i, j):
        return (
            1 + 0.2 * xp.sin(k * i) * xp.cos(2 * k * j),
            0.1 * xp.cos(k * (i + j)),
            0.05 * xp.sin(k * (2 * i - j)),
        )

    def lax_friedrichs(q, f, g):
        mean = 0.25 * (xp.roll(q, 1, 0) + xp.roll(q, -1, 0) + xp.roll(q, 1, 1) + xp.roll(q, -1, 1))
        return mean - 0.15 * (
            xp.roll(f, -1, 0) - xp.roll(f, 1, 0) + xp.roll(g, -1, 1) - xp.roll(g, 1, 1)
        )

    def step(state):
        h, hu, hv = state
        u, v, pressure = hu / h, hv / h, 0.5 * h * h
        cross = hu * v
        return (
            lax_friedrichs(h, hu, hv),
            lax_friedrichs(hu, hu * u + pressure, cross),
            lax_friedrichs(hv, cross, hv * v + pressure),
        )

    # Not donated: a stencil cannot work in place, so XLA would have to copy.
    return B.setup(start)(*indices(B, n, n)), B.jit(step), lambda s: s[0] - 1 + s[1] + 0.5 * s[2]


def burgers2d(B: Library, n: int) -> Program:
    xp, dt, nu, h = B.xp, 0.2 / n, 4 / n, TAU / n
    i, j = np.ogrid[:n, :n]
    state = tuple(
        B.array(np.fft.rfft2(c))
        for c in (np.sin(h * i) * np.cos(2 * h * j) + 0.2, 0.5 * np.cos(h * (3 * i + j)))
    )
    kx, ky = np.ix_(modes(n), rmodes(n))
    consts = [
        B.array(c)
        for c in (
            1j * kx,
            1j * ky,
            kx * kx + ky * ky,
            ((abs(kx) < n / 3) & (ky < n / 3)).astype(np.float64),
        )
    ]

    def space(s):
        return xp.fft.irfft2(s, (n, n))

    def step(state, ikx, iky, k2, keep):
        def rates(u, v):
            a, b = space(u), space(v)
            return [
                -xp.fft.rfft2(a * space(ikx * s) + b * space(iky * s)) * keep - nu * k2 * s
                for s in (u, v)
            ]

        u, v = state
        du, dv = rates(u, v)
        du, dv = rates(u + dt / 2 * du, v + dt / 2 * dv)
        return u + dt * du, v + dt * dv

    step = B.jit(step, (0,))
    return state, step, lambda s: space(s[0]) + 0.5 * space(s[1]), *consts


def mixing(B: Library, n: int) -> Program:
    xp = B.xp

    def step(temp):
        around = (
            xp.roll(temp, 1, 1) + xp.roll(temp, -1, 1) + xp.roll(temp, 1, 2) + xp.roll(temp, -1, 2)
        )
        rhs = temp + 0.1 * (around - 4 * temp)
        kappa = 0.01 + 2 / (1 + 5 * xp.clip(temp[:-1] - temp[1:], 0, None)) ** 2
        faces = -B.pad(kappa, ((1, 1), (0, 0), (0, 0)))
        return B.thomas(faces[:-1], 1 - faces[:-1] - faces[1:], faces[1:], rhs)

    temp = formula(
        B,
        (64, n, n),
        "float64",
        lambda k, i, j: 20 - 0.2 * k + xp.sin(0.5 * k + 0.2 * i) * xp.cos(0.3 * j),
    )
    return temp, B.jit(step, (0,)), lambda temp: temp - 14


def euler(B: Library, n: int) -> Program:
    xp = B.xp

    def primitives(q):
        return [q[0], q[1] / q[0], q[2] / q[0], 0.4 * (q[3] - 0.5 * (q[1] ** 2 + q[2] ** 2) / q[0])]

    def weno(a, b, c, d, e):
        w0 = 0.1 / (1e-6 + 13 / 12 * (a - 2 * b + c) ** 2 + 0.25 * (a - 4 * b + 3 * c) ** 2) ** 2
        w1 = 0.6 / (1e-6 + 13 / 12 * (b - 2 * c + d) ** 2 + 0.25 * (b - d) ** 2) ** 2
        w2 = 0.3 / (1e-6 + 13 / 12 * (c - 2 * d + e) ** 2 + 0.25 * (3 * c - 4 * d + e) ** 2) ** 2
        return (
            w0 * (2 * a - 7 * b + 11 * c) + w1 * (5 * c - b + 2 * d) + w2 * (2 * c + 5 * d - e)
        ) / (6 * (w0 + w1 + w2))

    def hllc(l, r, axis):
        cl, cr = xp.sqrt(1.4 * l[3] / l[0]), xp.sqrt(1.4 * r[3] / r[0])
        sl, sr = xp.minimum(l[axis] - cl, r[axis] - cr), xp.maximum(l[axis] + cl, r[axis] + cr)
        ml, mr = l[0] * (sl - l[axis]), r[0] * (sr - r[axis])
        star = (r[3] - l[3] + ml * l[axis] - mr * r[axis]) / (ml - mr)

        def side(w, s, m, speed):
            un, p = w[axis], w[3]
            energy = p / 0.4 + 0.5 * w[0] * (w[1] ** 2 + w[2] ** 2)
            q = [w[0], w[0] * w[1], w[0] * w[2], energy]
            flux = [x * un for x in q]
            flux[axis], flux[3] = flux[axis] + p, flux[3] + p * un
            rho = m / (s - star)
            inner = (
                [rho]
                + [rho * (star if c == axis else w[c]) for c in (1, 2)]
                + [rho * (energy / w[0] + (star - un) * (star + p / m))]
            )
            return xp.stack([flux[c] + speed * (inner[c] - q[c]) for c in range(4)])

        return xp.where(
            star >= 0, side(l, sl, ml, xp.clip(sl, None, 0)), side(r, sr, mr, xp.clip(sr, 0, None))
        )

    def rate(q):
        w, terms = xp.stack(primitives(q)), []
        for axis in 1, 2:
            padded = B.pad(w, [(3, 3) if a == axis else (0, 0) for a in range(3)], "wrap")
            a, b, c, d, e, f = [padded[on_axis(axis, slice(i, i + n + 1))] for i in range(6)]
            flux = hllc(weno(a, b, c, d, e), weno(f, e, d, c, b), axis)
            terms.append(flux[on_axis(axis, slice(1, None))] - flux[on_axis(axis, slice(None, -1))])
        return -n * total(terms)

    def step(q):
        rho, u, v, p = primitives(q)
        dt = 0.6 / n / (abs(u) + abs(v) + 2 * xp.sqrt(1.4 * p / rho)).max()
        q1 = q + dt * rate(q)
        q2 = 0.75 * q + 0.25 * (q1 + dt * rate(q1))
        return q / 3 + 2 / 3 * (q2 + dt * rate(q2))

    def start(c, i, j):
        band = 0.5 * (xp.tanh(20 * (j / n - 0.25)) - xp.tanh(20 * (j / n - 0.75)))
        rho, u, v = 1 + band, band - 0.5, 0.1 * xp.sin(2 * TAU * (i / n))
        return xp.where(
            c == 0,
            rho,
            xp.where(
                c == 1, rho * u, xp.where(c == 2, rho * v, 2.5 / 0.4 + 0.5 * rho * (u * u + v * v))
            ),
        )

    return formula(B, (4, n, n), "float64", start), B.jit(step, (0,)), lambda q: q
