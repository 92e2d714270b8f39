"""The twins of programs/lessons/data.rs."""

import math
from typing import Any

from libraries import Array, Library

from ..common import Program, State, TAU, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def sinkhorn(B: Library, n: int) -> Program:
    xp, m = B.xp, n * 5 // 6
    log_n, log_m = math.log(n), math.log(m)

    def closeness(i: Array, j: Array) -> Array:
        dx = scramble(i * 4.0) - scramble(j * 4.0 + 2.0) * 0.8 - 0.1
        dy = scramble(i * 4.0 + 1.0) - scramble(j * 4.0 + 3.0) * 1.1
        return (dx * dx + dy * dy) * -20.0

    def logsumexp(x: Array, axis: int) -> Array:
        if B.name == "torch.compile":
            return xp.logsumexp(x, axis)
        if B.name == "jax.jit":
            return B.jax.nn.logsumexp(x, axis)
        # The eager libraries' own routines copy `x`, which is a temporary here.
        top = xp.amax(x, axis)
        x -= top[:, None] if axis == 1 else top
        xp.exp(x, out=x)
        return xp.log(x.sum(axis)) + top

    def step(g: Array, gain: Array) -> State:
        f = -logsumexp(gain + g, 1) - log_n
        return -logsumexp(gain + f[:, None], 0) - log_m

    return (
        B.zeros((m,), "float32"),
        B.jit(step),
        lambda g: g,
        formula(B, (n, m), "float32", closeness),
    )


def unmixing(B: Library, n: int) -> Program:
    xp, bands, rank = B.xp, 224, 12

    def radiance(i: Array, j: Array) -> Array:
        first = (scramble(i * 2.0) + 1.0) * xp.sin(j * 0.03) ** 2
        second = (scramble(i * 2.0 + 1.0) + 1.0) * xp.cos(j * 0.05) ** 2
        return first + second + scramble(i * bands + j) * 0.1 + 0.5

    v = formula(B, (n, bands), "float32", radiance)
    w = formula(B, (n, rank), "float32", lambda i, k: scramble(i * rank + k) * 0.25 + 0.4)
    h = formula(
        B, (rank, bands), "float32", lambda k, j: xp.sin((k + 1.0) * j * 0.02 + k) * 0.25 + 0.4
    )

    def product(a: Array, b: Array) -> Array:
        return xp.matmul(a, b, precision="highest") if B.name == "jax.jit" else a @ b

    def ratio(v: Array, w: Array, h: Array) -> Array:
        if B.name in ("torch.compile", "jax.jit"):
            # Written out, the thin product fuses with the division and is never stored.
            model = w[:, :1] * h[0]
            for k in range(1, rank):
                model = model + w[:, k : k + 1] * h[k]
            return v / model
        model = w @ h
        return xp.divide(v, model, out=model)

    def step(state: State, v: Array) -> State:
        w, h = state
        w = w * product(ratio(v, w, h), h.T) / h.sum(1)
        return w, h * product(w.T, ratio(v, w, h)) / w.sum(0)[:, None]

    return (w, h), B.jit(step, (0,)), lambda state: xp.concatenate([state[0], state[1].T]), v


def runoff(B: Library, days: int, n: int) -> Program:
    xp, chunk = B.xp, 12

    def weather(t: Array, c: Array) -> Array:
        return (
            xp.cos(t * (TAU / days)) * -12.0 + xp.sin(t * 0.7 + c) * 4.0 + scramble(c) * 5.0 + 6.0
        )

    rain = formula(
        B, (days, n), "float32", lambda t, c: xp.clip(scramble(t * n + c) * 20.0 - 5.0, 0.0, None)
    )
    temperature = formula(B, (days, n), "float32", weather)
    capacity = formula(B, (n,), "float32", lambda c: xp.sin(c * 0.01) * 80.0 + 300.0)
    starts = [B.zeros((n,), "float32") + level for level in (0.0, 100.0, 10.0)]

    def forcing(rain: Array, temperature: Array) -> tuple[Any, ...]:
        snowfall = rain * xp.clip(temperature * -0.25 + 0.5, 0.0, 1.0)
        warmth = xp.clip(temperature, 0.0, None)
        return snowfall, rain - snowfall, warmth * 3.0, warmth * 0.15

    def day(
        stores: State, capacity: Array, snowfall: Array, liquid: Array, thaw: Array, demand: Array
    ) -> tuple[Any, ...]:
        snow, soil, ground = stores
        snow = snow + snowfall
        melt = xp.minimum(snow, thaw)
        water, wetness = liquid + melt, soil / capacity
        recharge = water * (wetness * wetness)
        return snow - melt, soil + water - recharge - demand * wetness, ground * 0.9 + recharge

    if B.name == "jax.jit":

        @B.jit
        def step(
            _: State, rain: Array, temperature: Array, capacity: Array, *stores: State
        ) -> State:
            def body(stores: State, today: Array) -> tuple[Any, ...]:
                stores = day(stores, capacity, *forcing(*today))
                return stores, stores[2] * 0.1

            return B.jax.lax.scan(body, stores, (rain, temperature), unroll=chunk)[1]

    elif B.name == "torch.compile":
        # A year is too long to unroll, so a few days are compiled, and called in a loop.
        @B.jit
        def some_days(
            stores: State, rain: Array, temperature: Array, capacity: Array
        ) -> tuple[Any, ...]:
            rows = []
            for t in range(chunk):
                stores = day(stores, capacity, *forcing(rain[t], temperature[t]))
                rows.append(stores[2] * 0.1)
            return stores, xp.stack(rows)

        def step(
            _: State, rain: Array, temperature: Array, capacity: Array, *stores: State
        ) -> State:
            parts = []
            for wet, warm in zip(rain.split(chunk), temperature.split(chunk)):
                stores, rows = some_days(stores, wet, warm, capacity)
                parts.append(rows)
            return xp.cat(parts)

    else:

        def step(
            discharge: Array, rain: Array, temperature: Array, capacity: Array, *stores: State
        ) -> State:
            for t, today in enumerate(zip(*forcing(rain, temperature))):
                stores = day(stores, capacity, *today)
                xp.multiply(stores[2], 0.1, out=discharge[t])
            return discharge

    return B.zeros((days, n), "float32"), step, lambda x: x, rain, temperature, capacity, *starts
