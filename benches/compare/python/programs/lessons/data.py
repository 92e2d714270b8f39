"""The twins of programs/lessons/data.rs."""

import math

from libraries import Library

from ..common import TAU, Program, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def retina_scan(B: Library, frames: int, lines: int, n: int) -> Program:
    xp = B.xp

    def counts(f, line, j):
        depth = xp.sin(line * 0.37 + f * 0.2) * 0.3 + 0.9
        noise = scramble((f * lines + line) * n + j)
        return xp.floor(xp.cos(depth * j + 0.5) * 300.0 + noise * 100.0 + 2000.0)

    def chirp(j):
        return (xp.cos(j * (TAU / n)) * -0.5 + 0.5) * xp.exp((j / n - 0.5) ** 2 * 40j)

    raw = B.cast(formula(B, (frames, lines, n), "float32", counts), "int16")
    position = formula(B, (n,), "float64", lambda j: j * (j * (0.1 / n) + 0.9))
    left, weight = B.index(xp.floor(position)), B.cast(position - xp.floor(position), "float32")
    window = formula(B, (n,), "complex64", chirp)

    def step_torch(_, raw, left, right, weight, window):
        fringes = raw - raw.mean(1, keepdim=True, dtype=xp.float32)
        even = xp.lerp(fringes.index_select(2, left), fringes.index_select(2, right), weight)
        if B.name == "PyTorch":
            return B.fft.fft(even * window)[..., : n // 2].abs().add_(10.0).log10_().mul_(20.0)
        # torch.compile fuses no complex arithmetic.
        z = xp.view_as_real(B.fft.fft(xp.view_as_complex((even[..., None] * window).contiguous())))
        re, im = z[:, :, : n // 2, 0], z[:, :, : n // 2, 1]
        return xp.log10(xp.sqrt(re * re + im * im) + 10.0) * 20.0

    def take(x, index):
        return xp.take(x, index, axis=2, mode="clip") if B.name == "jax.jit" else xp.take(x, index, axis=2)

    def step(_, raw, left, right, weight, window):
        counts = raw.astype("float32")
        fringes = counts - counts.mean(1, keepdims=True)
        below, above = take(fringes, left), take(fringes, right)
        depths = B.fft.fft((below + (above - below) * weight) * window)[..., : n // 2]
        return xp.log10(xp.abs(depths) + 10.0) * 20.0

    if B.name == "torch.compile":
        window = xp.stack([window.real, window.imag], 1)
    image = B.zeros((frames, lines, n // 2), "float32")
    return image, B.jit(step_torch if B.name in TORCH else step), lambda x: x, raw, left, left + 1, weight, window


def sinkhorn(B: Library, n: int) -> Program:
    xp, m = B.xp, n * 5 // 6
    log_n, log_m = math.log(n), math.log(m)

    def closeness(i, j):
        dx = scramble(i * 4.0) - scramble(j * 4.0 + 2.0) * 0.8 - 0.1
        dy = scramble(i * 4.0 + 1.0) - scramble(j * 4.0 + 3.0) * 1.1
        return (dx * dx + dy * dy) * -20.0

    def logsumexp(x, axis):
        if B.name == "torch.compile":
            return xp.logsumexp(x, axis)
        if B.name == "jax.jit":
            return B.jax.nn.logsumexp(x, axis)
        # The eager libraries' own routines copy `x`, which is a temporary here.
        top = xp.amax(x, axis)
        x -= top[:, None] if axis == 1 else top
        xp.exp(x, out=x)
        return xp.log(x.sum(axis)) + top

    def step(g, gain):
        f = -logsumexp(gain + g, 1) - log_n
        return -logsumexp(gain + f[:, None], 0) - log_m

    return B.zeros((m,), "float32"), B.jit(step), lambda g: g, formula(B, (n, m), "float32", closeness)


def unmixing(B: Library, n: int) -> Program:
    xp, bands, rank = B.xp, 224, 12

    def radiance(i, j):
        first = (scramble(i * 2.0) + 1.0) * xp.sin(j * 0.03) ** 2
        second = (scramble(i * 2.0 + 1.0) + 1.0) * xp.cos(j * 0.05) ** 2
        return first + second + scramble(i * bands + j) * 0.1 + 0.5

    v = formula(B, (n, bands), "float32", radiance)
    w = formula(B, (n, rank), "float32", lambda i, k: scramble(i * rank + k) * 0.25 + 0.4)
    h = formula(B, (rank, bands), "float32", lambda k, j: xp.sin((k + 1.0) * j * 0.02 + k) * 0.25 + 0.4)

    def product(a, b):
        return xp.matmul(a, b, precision="highest") if B.name == "jax.jit" else a @ b

    def ratio(v, w, h):
        if B.name in ("torch.compile", "jax.jit"):
            # Written out, the thin product fuses with the division and is never stored.
            model = w[:, :1] * h[0]
            for k in range(1, rank):
                model = model + w[:, k : k + 1] * h[k]
            return v / model
        model = w @ h
        return xp.divide(v, model, out=model)

    def step(state, v):
        w, h = state
        w = w * product(ratio(v, w, h), h.T) / h.sum(1)
        return w, h * product(w.T, ratio(v, w, h)) / w.sum(0)[:, None]

    return (w, h), B.jit(step, (0,)), lambda state: xp.concatenate([state[0], state[1].T]), v


def runoff(B: Library, days: int, n: int) -> Program:
    xp, chunk = B.xp, 12

    def weather(t, c):
        return xp.cos(t * (TAU / days)) * -12.0 + xp.sin(t * 0.7 + c) * 4.0 + scramble(c) * 5.0 + 6.0

    rain = formula(B, (days, n), "float32", lambda t, c: xp.clip(scramble(t * n + c) * 20.0 - 5.0, 0.0, None))
    temperature = formula(B, (days, n), "float32", weather)
    capacity = formula(B, (n,), "float32", lambda c: xp.sin(c * 0.01) * 80.0 + 300.0)
    starts = [B.zeros((n,), "float32") + level for level in (0.0, 100.0, 10.0)]

    def forcing(rain, temperature):
        snowfall = rain * xp.clip(temperature * -0.25 + 0.5, 0.0, 1.0)
        warmth = xp.clip(temperature, 0.0, None)
        return snowfall, rain - snowfall, warmth * 3.0, warmth * 0.15

    def day(stores, capacity, snowfall, liquid, thaw, demand):
        snow, soil, ground = stores
        snow = snow + snowfall
        melt = xp.minimum(snow, thaw)
        water, wetness = liquid + melt, soil / capacity
        recharge = water * (wetness * wetness)
        return snow - melt, soil + water - recharge - demand * wetness, ground * 0.9 + recharge

    if B.name == "jax.jit":

        @B.jit
        def step(_, rain, temperature, capacity, *stores):
            def body(stores, today):
                stores = day(stores, capacity, *forcing(*today))
                return stores, stores[2] * 0.1

            return B.jax.lax.scan(body, stores, (rain, temperature), unroll=chunk)[1]

    elif B.name == "torch.compile":
        # A year is too long to unroll, so a few days are compiled, and called in a loop.
        @B.jit
        def some_days(stores, rain, temperature, capacity):
            rows = []
            for t in range(chunk):
                stores = day(stores, capacity, *forcing(rain[t], temperature[t]))
                rows.append(stores[2] * 0.1)
            return stores, xp.stack(rows)

        def step(_, rain, temperature, capacity, *stores):
            parts = []
            for wet, warm in zip(rain.split(chunk), temperature.split(chunk)):
                stores, rows = some_days(stores, wet, warm, capacity)
                parts.append(rows)
            return xp.cat(parts)

    else:

        def step(discharge, rain, temperature, capacity, *stores):
            for t, today in enumerate(zip(*forcing(rain, temperature))):
                stores = day(stores, capacity, *today)
                xp.multiply(stores[2], 0.1, out=discharge[t])
            return discharge

    return B.zeros((days, n), "float32"), step, lambda x: x, rain, temperature, capacity, *starts


def forecast_scores(B: Library, n: int) -> Program:
    xp, grid, members = B.xp, (n + 1, 2 * n), 51

    def member(i, j, k):
        noise = scramble((i * (2 * n) + j) * members + k)
        return xp.sin(i * 0.02) * xp.cos(j * 0.03) * 5.0 + noise * (xp.sin(i * 0.05 + j * 0.01) + 2.0)

    forecast = formula(B, (*grid, members), "float32", member)
    observed = formula(B, grid, "float32", lambda i, j: xp.sin(i * 0.02 + 0.2) * xp.cos(j * 0.03) * 5.0)
    weights = formula(B, (members,), "float32", lambda k: (k * 2.0 + (1.0 - members)) / members**2)

    def step(_, forecast, observed, weights):
        if B.name == "jax.jit":
            ranked = xp.sort(forecast, -1, stable=False)
        else:
            ranked = xp.sort(forecast, -1)[0] if B.name in TORCH else xp.sort(forecast, -1)
        distance = xp.abs(ranked - observed[..., None])
        if B.name in ("torch.compile", "jax.jit"):
            score = (distance * (1.0 / members) - ranked * weights).sum(-1)
        else:
            score = distance.mean(-1) - (ranked.reshape(-1, members) @ weights).reshape(grid)
        return score, ranked[..., 45] - ranked[..., 5]

    maps = (B.zeros(grid, "float32"), B.zeros(grid, "float32"))
    return maps, B.jit(step), lambda maps: xp.stack(list(maps)), forecast, observed, weights
