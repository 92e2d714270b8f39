"""Medicine, genomics and economics."""

import numpy as np
from libraries import Library

from ..common import Program, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def diffusion_tensors(B: Library, voxels: int, scans: int) -> Program:
    xp, k = B.xp, np.arange(scans)
    z, w = (k + 0.5) / scans, np.where(k % 8 == 0, 0.0, -1.0)
    x, y = np.sqrt(1 - z * z) * np.cos(2.4 * k), np.sqrt(1 - z * z) * np.sin(2.4 * k)
    terms = x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z
    design = B.array(np.stack([*(w * term for term in terms), np.ones(scans)], 1))
    pairs = (design[:, :, None] * design[:, None]).reshape(scans, 49)
    truth = formula(B, (voxels, 7), "float64", lambda v, c: 0.15 * scramble(v * 7 + c))
    truth = truth + B.array(np.array([1.2, 0.7, 0.6, 0, 0, 0, 7]))
    noise = formula(B, (voxels, scans), "float64", lambda v, k: 20 * scramble(v * scans + k))
    signal = B.cast(xp.exp(truth @ design.T) + noise, "int16")

    def step(_, signal, design, pairs):
        s = B.cast(xp.clip(signal, 1, None), "float64")
        weight = s * s
        normal = (weight @ pairs).reshape(voxels, 7, 7)
        rhs = ((weight * xp.log(s)) @ design)[..., None]
        if B.name in TORCH:
            fit = xp.linalg.solve_ex(normal, rhs)[0]
        else:
            fit = xp.linalg.solve(normal, rhs)
        a, b, c, d, e, f = (fit[:, i, 0] for i in range(6))
        mean, shear = (a + b + c) / 3, 2 * (d * d + e * e + f * f)
        spread = (a - mean) ** 2 + (b - mean) ** 2 + (c - mean) ** 2 + shear
        return xp.stack([xp.sqrt(1.5 * spread / (a * a + b * b + c * c + shear)), mean], 1)

    return B.zeros((voxels, 2), "float64"), B.jit(step), lambda u: u, signal, design, pairs


def quantile_normalise(B: Library, samples: int, probes: int) -> Program:
    xp = B.xp

    def intensity(s, p):
        level = 1 + scramble(p) + 0.25 * (1 + scramble(s * 17 + p * 3 + xp.floor(p / 64)))
        return 32 + (level * level) * (level * level) * (256 + s)

    def step(out, raw, rows):
        if B.name in TORCH:
            ranked, order = xp.sort(raw, dim=1, stable=True)
            return out.scatter_(1, order, xp.log2(ranked).mean(0).expand(samples, probes))
        if B.traced:
            lax = B.jax.lax
            ranked, order = lax.sort_key_val(raw, lax.broadcasted_iota("int32", raw.shape, 1))
            reference = xp.log2(ranked).mean(0)
            return out.at[rows, order].set(reference, unique_indices=True, mode="promise_in_bounds")
        order = xp.argsort(raw, axis=1, kind="stable")
        out[rows, order] = xp.log2(raw[rows, order]).mean(0)
        return out

    raw, rows = formula(B, (samples, probes), "float32", intensity), B.arange(samples)[:, None]
    return B.zeros((samples, probes), "float32"), B.jit(step, (0,)), lambda u: u, raw, rows


def value_iteration(B: Library, incomes: int, assets: int) -> Program:
    xp = B.xp

    def enjoyed(z, now, later):
        spent = xp.exp(z * (1.2 / incomes) - 0.6) + (1.03 * now - later) * (20 / assets)
        return -1 / xp.clip(spent, 1e-6, None)

    def step(value, utility, discounted):
        return xp.amax(utility + (discounted @ value)[:, None], 2)

    odds = formula(B, (incomes, incomes), "float64", lambda i, j: xp.exp(-((i - j) ** 2)))
    utility = formula(B, (incomes, assets, assets), "float64", enjoyed)
    discounted = 0.96 * odds / odds.sum(1)[:, None]
    return B.zeros((incomes, assets), "float64"), B.jit(step), lambda v: v, utility, discounted


def epidemic(B: Library, districts: int, ages: int) -> Program:
    xp, dt = B.xp, 0.1
    trips = formula(B, (districts, districts), "float64", lambda i, j: 1 / (1 + (i - j) ** 2))
    contacts = formula(
        B, (ages, ages), "float64", lambda i, j: 0.01 + 0.1 * xp.exp(-0.5 * xp.abs(i - j))
    )
    seed = formula(
        B, (districts, ages), "float64", lambda d, a: 1e-3 * (1 + scramble(d * ages + a))
    )

    def seir(y, travel, contacts):
        infected = y[0] * (travel @ y[2] @ contacts)
        onset, recovered = 0.25 * y[1], 0.2 * y[2]
        return xp.stack([-infected, infected - onset, onset - recovered, recovered])

    def advance(y, h, k):
        return xp.add(y, k, alpha=h) if B.name in TORCH else y + h * k

    def step(y, travel, contacts):
        k1 = seir(y, travel, contacts)
        k2 = seir(advance(y, dt / 2, k1), travel, contacts)
        k3 = seir(advance(y, dt / 2, k2), travel, contacts)
        k4 = seir(advance(y, dt, k3), travel, contacts)
        return advance(y, dt / 6, advance(k1 + k4, 2, k2 + k3))

    state = xp.stack([1 - 2 * seed, seed, seed, 0 * seed])
    return state, B.jit(step), lambda y: y, trips / trips.sum(1)[:, None], contacts
