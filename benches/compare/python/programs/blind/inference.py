"""Phylogenetics, data assimilation, survival analysis and insurance."""

import numpy as np
from libraries import Library, total

from ..common import Program, formula, scramble
from .sensing import TORCH


def felsenstein(B: Library, taxa: int, sites: int) -> Program:
    xp = B.xp
    residues = formula(
        B, (taxa, sites), "int32", lambda t, s: xp.floor((scramble(t * sites + s) + 1) * 10)
    )
    lengths = formula(B, (2 * taxa - 2,), "float64", lambda e: 0.2 + 0.15 * scramble(e))
    rates = B.array(np.array([0.137, 0.477, 1.0, 2.386]))
    k = np.arange(20)
    decay = B.array(2 * np.cos(k * (np.pi / 20)) - 2 - 0.5 * (k > 0))
    modes = B.array(np.cos((k[:, None] + 0.5) * k * (np.pi / 20)) * np.sqrt(((k > 0) + 1) / 20))
    # The first row of the transition matrix of each tip and rate.
    rows = B.array(20 * np.arange(4 * taxa, dtype="int32").reshape(taxa, 4, 1))

    def step(_, residues, lengths, rates, decay, modes, rows):
        growth = xp.exp(lengths[:, None, None] * rates[:, None] * decay)
        change = (growth[:, :, None] * modes) @ modes.T
        partial = change.reshape(-1, 20)[rows + residues[:, None]]
        nodes, branch, logs = taxa, taxa, []
        while nodes > 1:
            nodes //= 2
            partial = partial[::2] * partial[1::2]
            scale = xp.amax(xp.amax(partial, 1), 2)
            partial /= scale[:, None, :, None]
            logs.append(xp.log(scale).sum(0))
            if nodes > 1:
                partial = partial @ change[branch : branch + nodes]
                branch += nodes
        return xp.log(partial.mean((0, 1, 3))) + total(logs)

    first = B.zeros((sites,), "float64")
    return first, B.jit(step), lambda x: x, residues, lengths, rates, decay, modes, rows


def letkf(B: Library, h: int, w: int, fields: int, members: int) -> Program:
    xp, columns, freedom = B.xp, h * w, members - 1.0
    shape = columns, fields, members
    forecast = formula(
        B,
        shape,
        "float64",
        lambda g, f, m: xp.sin(g * 0.05 + f) + scramble((g * fields + f) * members + m),
    )
    observed = formula(B, (columns,), "float64", lambda g: xp.sin(g * 0.05) + 0.5 * scramble(g))
    g, (i, j) = np.arange(columns)[:, None], np.indices((7, 7)).reshape(2, 49) - 3
    near = B.array(((g // w + i) % h * w + (g + j) % w).astype("int32"))
    precision = B.array(4 * np.exp((i * i + j * j) / -4.5)[:, None])
    prior = B.array(np.eye(members) * (freedom / 1.1))

    def step(_, forecast, observed, near, precision, prior):
        mean = forecast.mean(2)[..., None]
        spread = forecast - mean
        y = spread[:, 0][near]
        innovation = (observed - mean[:, 0, 0])[near]
        c = (y * precision).swapaxes(1, 2)
        matrix = c @ y + prior
        if B.traced:
            values, vectors = xp.linalg.eigh(matrix, symmetrize_input=False)
        else:
            values, vectors = xp.linalg.eigh(matrix)
        back = vectors.swapaxes(1, 2)
        shift = vectors @ (back @ (c @ innovation[..., None]) / values[..., None])
        transform = (vectors * xp.sqrt(freedom / values)[:, None]) @ back
        return mean + spread @ (transform + shift)

    first = B.zeros(shape, "float64")
    return first, B.jit(step), lambda x: x, forecast, observed, near, precision, prior


def reinsurance(B: Library, years: int, catalogue: int, layers: int) -> Program:
    xp, count = B.xp, 12 * years
    losses = formula(
        B, (catalogue, layers), "float32", lambda e, k: xp.exp(3 * scramble(e * layers + k))
    )
    i = np.arange(count)
    event = B.array(((i * i * 31 + i * 7919) % catalogue).astype("int32"))
    year = np.minimum(np.floor((i + 0.5 + 8 * np.sin(i * 0.1)) / 12), years - 1)
    year = B.array(year.astype("int32"))
    severity = formula(B, (count,), "float32", lambda i: xp.exp(0.7 * scramble(i)))
    retention = formula(B, (layers,), "float32", lambda k: 1 + 0.25 * k)
    limit = formula(B, (layers,), "float32", lambda k: 10 + 0.5 * k)

    def clip(x, most):
        if B.name in TORCH:
            return x.clamp_(xp.zeros_like(most), most)
        return xp.clip(x, 0, most) if B.traced else xp.clip(x, xp.zeros_like(most), most, out=x)

    def step(_, losses, event, year, severity, retention, limit):
        ceded = losses.index_select(0, event) if B.name in TORCH else losses[event]
        ceded *= severity[:, None]
        ceded -= retention
        ceded = clip(ceded, limit)
        if B.traced:
            annual = B.jax.ops.segment_sum(ceded, year, years, indices_are_sorted=True)
        else:
            annual = B.add_at(B.zeros((years, layers), "float32"), year, ceded)
        net = clip(annual - retention, 4 * limit).T
        if B.name in TORCH:
            return net.contiguous().sort(1).values
        return xp.sort(net, 1, stable=False) if B.traced else xp.sort(net, 1)

    first = B.zeros((layers, years), "float32")
    return first, B.jit(step), lambda x: x, losses, event, year, severity, retention, limit


def cox_lasso(B: Library, n: int, p: int) -> Program:
    xp, rate, penalty = B.xp, 0.2, 0.004
    x = formula(
        B, (n, p), "float32", lambda i, j: scramble(i * p + j) + 0.3 * xp.cos(j) * (i / n - 0.5)
    )
    died = formula(B, (n,), "float32", lambda i: scramble(i * 5 + 3) > -0.4)

    def step(beta, x, died):
        risk = xp.exp(x @ beta)
        jumps = died / risk.cumsum(0)
        if B.name in TORCH:
            residual = xp.addcmul(died, risk, jumps.flip(0).cumsum(0).flip(0), value=-1)
            return B.F.softshrink(xp.addmv(beta, x.T, residual, alpha=rate / n), rate * penalty)
        hazard = B.jax.lax.cumsum(jumps, reverse=True) if B.traced else jumps[::-1].cumsum()[::-1]
        moved = beta + (died - risk * hazard) @ x * (rate / n)
        return moved - xp.clip(moved, -rate * penalty, rate * penalty)

    return B.zeros((p,), "float32"), B.jit(step), lambda beta: beta, x, died
