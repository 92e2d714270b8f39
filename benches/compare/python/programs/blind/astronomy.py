"""Searches of radio and gravitational-wave data."""

import math

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble


def pulsar_search(B: Library, trials: int, blocks: int) -> Program:
    xp, torch = B.xp, B.name in ("PyTorch", "torch.compile")
    block, kept = 125, 8
    bins = blocks * block

    def sample(d: Array, t: Array) -> Array:
        noise = scramble(t + d * 17) * scramble((t + d * 31) % 8179)
        return noise + xp.exp((xp.cos(t * 0.0731) - 1) * (d * 0.2 + 4)) * 0.02

    series = formula(B, (trials, 2 * bins), "float32", sample)
    ratios = np.array([h / count for count in (2, 4, 8) for h in range(1, count, 2)])
    fractions = B.array(np.floor(ratios[:, None] * np.arange(bins) + 0.5).astype("int32"))

    def step(_: State, series: Array, fractions: Array) -> State:
        z = B.fft.rfft(series)[:, :bins]
        if B.name == "torch.compile":
            z = xp.view_as_real(z)
            power = z[..., 0] ** 2 + z[..., 1] ** 2
        else:
            power = z.real**2 + z.imag**2 if B.compiles else abs(z) ** 2
        power = power.reshape(trials, blocks, block)
        if torch:
            median = power.median(-1, keepdim=True).values
        else:
            median = xp.median(power, axis=-1, keepdims=True)
        white = (power * (math.log(2) / median)).reshape(trials, bins)
        total, score = white, white - 1
        for count in 2, 4, 8:
            for k in range(count // 2 - 1, count - 1):
                at = fractions[k]
                total = total + (white.index_select(1, at) if torch else white[:, at])
            score = xp.maximum(score, (total - count) / math.sqrt(count))
        peaks = xp.amax(score.reshape(trials, blocks, block), -1)
        if torch:
            return peaks.topk(kept).values
        if B.name == "jax.jit":
            return B.jax.lax.top_k(peaks, kept)[0]
        return xp.sort(peaks, -1)[:, : -kept - 1 : -1]

    return B.zeros((trials, kept), "float32"), B.jit(step), lambda c: c, series, fractions


def inspiral(B: Library, walkers: int, bins: int) -> Program:
    xp, pi, df = B.xp, math.pi, 1000 / bins
    f = formula(B, (bins,), "float64", lambda k: k * df + 20)

    def strain(part: Array) -> Array:
        def at(d: Array, k: Array) -> Array:
            weight = (k * (df / 20) + 1) ** (-7 / 6) * (2 * math.sqrt(df))
            return scramble(k * 2 + d * 1001 + part) * weight

        return formula(B, (2, bins), "float64", at)

    data = xp.stack([strain(0), strain(1)]) if B.compiles else strain(0) + 1j * strain(1)
    one, two = (walkers, 1), (walkers, 2)
    mass = formula(B, one, "float64", lambda w, _: (scramble(w) * 2 + 12) * 4.925491e-6)
    eta = formula(B, one, "float64", lambda w, _: scramble(w + 2000) * 0.02 + 0.22)
    arrival = formula(B, two, "float64", lambda w, d: scramble(w * 2 + d + 4000) * 0.01)
    response = formula(B, two, "float64", lambda w, d: scramble(w * 2 + d + 6000) * 0.3 + 0.7)

    def step(
        _: State,
        f: Array,
        root: Array,
        data: Array,
        mass: Array,
        eta: Array,
        arrival: Array,
        response: Array,
    ) -> State:
        v = (pi * mass) ** (1 / 3) * root
        log = xp.log(v)
        p2 = 3715 / 756 + 55 / 9 * eta
        p4 = 15293365 / 508032 + (27145 / 504 + 3085 / 72 * eta) * eta
        p5 = pi * (38645 / 756 - 65 / 9 * eta) * (1 + 3 * log)
        p6 = 1348.0766 + (-3299.3011 + (44.013310 - 98.630401 * eta) * eta) * eta - 6848 / 21 * log
        square = v * v
        series = 1 + square * (p2 + v * (-16 * pi + v * (p4 + v * (p5 + v * p6))))
        psi = 3 / 128 / eta * series / (square * square * v)
        phase = psi[:, None] + 2 * pi * arrival[:, :, None] * f
        if B.compiles:
            c, s = xp.cos(phase), xp.sin(phase)
            re = ((c * data[0] + s * data[1]).sum(-1) * response).sum(-1)
            im = ((c * data[1] - s * data[0]).sum(-1) * response).sum(-1)
            size = xp.hypot(re, im)
        else:
            h = xp.exp(phase * -1j)
            overlap = xp.stack([h[:, d] @ data[d] for d in range(2)], -1)
            size = abs((overlap * response).sum(-1))
        return xp.log(B.i0(size)) - 0.5 * (response * response).sum(-1)

    constants = f, f ** (1 / 3), data, mass, eta, arrival, response
    return B.zeros((walkers,), "float64"), B.jit(step), lambda x: x, *constants
