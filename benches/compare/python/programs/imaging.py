"""The twins of programs/imaging.rs."""

from libraries import Array, Library

from .common import PI, Program, State, cis, compiled, hashed, noise, norm_sqr


def signed(B: Library, n: int) -> Array:
    """`fftfreq(n) * n`."""
    return B.f32((B.arange(n) + n // 2) % n - n // 2)


def ptycho(B: Library, n: int, m: int, count: int) -> Program:
    def setup() -> tuple[State, tuple[Array, ...]]:
        r, span = B.arange(m), n - m + 1
        rows = B.index(hashed(B, (count, 1, 1), 1) % span + r[:, None])
        cols = B.index(hashed(B, (count, 1, 1), 2) % span + r)
        u = (B.f32(r) * (1 / m) - 0.5) ** 2
        r2 = u[:, None] + u
        probe = cis(B, r2 * 20) * B.xp.exp(r2 * -8)
        truth = cis(B, noise(B, (n, n), 3))
        amp = abs(B.fft.fft2(truth[rows, cols] * probe))
        weight = B.scatter(n, rows, cols, B.xp.broadcast_to(norm_sqr(probe), (count, m, m)))
        return truth * 0.5 + noise(B, (n, n), 4) * 0.5, (rows, cols, probe, amp, weight)

    def step(
        obj: Array, rows: Array, cols: Array, probe: Array, amp: Array, weight: Array
    ) -> Array:
        psi = obj[rows, cols] * probe
        far = B.fft.fft2(psi)
        revised = B.fft.ifft2(far * (amp / (abs(far) + 1e-3)))
        return obj + B.scatter(n, rows, cols, probe.conj() * (revised - psi)) / (weight + 0.1)

    return compiled(B, setup, step, lambda obj: obj.real + obj.imag)


def lucy3d(B: Library, shape: tuple[int, ...]) -> Program:
    axes = (0, 1, 2)

    def setup() -> tuple[State, tuple[Array, ...]]:
        image = noise(B, shape, 1) + 1
        z, y, x = (signed(B, n) for n in shape)
        psf = B.xp.exp((z[:, None, None] ** 2 * 0.25 + y[:, None] ** 2 + (x - 0.5) ** 2) * -0.5)
        return image, (image, B.fft.rfftn(psf / psf.sum()))

    def step(estimate: Array, image: Array, otf: Array) -> Array:
        blurred = B.fft.irfftn(B.fft.rfftn(estimate) * otf, shape, axes)
        return estimate * B.fft.irfftn(
            B.fft.rfftn(image / (blurred + 1e-6)) * otf.conj(), shape, axes
        )

    return compiled(B, setup, step)


def phasecorr(B: Library, count: int, n: int) -> Program:
    def setup() -> tuple[State, tuple[Array, ...]]:
        first = noise(B, (count, n, n), 1)
        k, r = B.index(B.arange(count)), B.index(B.arange(n))
        k3 = k[:, None, None]
        moved = first[k3, (r[:, None] - k3 % 7 + 3) % n, (r - k3 % 5 + 1) % n]
        return None, (first, moved + noise(B, (count, n, n), 2) * 0.5, k)

    def step(_: None, first: Array, second: Array, k: Array) -> Array:
        cross = B.fft.rfft2(first).conj() * B.fft.rfft2(second)
        c = B.fft.irfft2(cross / (abs(cross) + 1e-6), (n, n))
        peak = c.reshape(count, -1).argmax(1)
        y, x = peak // n, peak % n

        def at(dy: int, dx: int) -> Array:
            return c[k, (y + dy) % n, (x + dx) % n]

        top = at(0, 0)

        def fit(p: Array, a: Array, b: Array) -> Array:
            return B.f32((p + n // 2) % n - n // 2) + (a - b) / ((a + b - top * 2) * 2)

        return B.xp.stack([fit(y, at(-1, 0), at(1, 0)), fit(x, at(0, -1), at(0, 1))], 1)

    return compiled(B, setup, step)


def fbp(B: Library, n: int, angles: int) -> Program:
    bins, padded = 3 * n // 2, 4 * n

    def setup() -> tuple[State, tuple[Array, ...]]:
        s = B.f32(B.arange(bins)) * (2 / bins) - 1
        sinogram = noise(B, (angles, bins), 1) * 0.01 + B.xp.exp(s * s * -8)
        ramp = B.f32(B.arange(padded // 2 + 1)) * (2 / padded)
        a = B.index(B.arange(angles))[:, None, None]
        theta = B.f32(a) * (PI / angles)
        return None, (
            sinogram,
            ramp,
            a,
            B.xp.cos(theta),
            B.xp.sin(theta),
            B.f32(B.arange(n)) - n // 2,
        )

    def step(
        _: None, sinogram: Array, ramp: Array, a: Array, cos: Array, sin: Array, x: Array
    ) -> Array:
        filtered = B.fft.irfft(B.fft.rfft(sinogram, padded) * ramp, padded)[:, :bins]
        t = x * cos + x[:, None] * sin + bins // 2
        floor = B.xp.floor(t)
        i = B.index(floor)
        left, right = filtered[a, i], filtered[a, i + 1]
        return (left + (right - left) * (t - floor)).sum(0) * (PI / (2 * angles))

    return compiled(B, setup, step)


def wiener(B: Library, count: int, n: int) -> Program:
    def setup() -> tuple[State, tuple[Array, ...]]:
        hits = noise(B, (n, n), 2)
        k2 = (signed(B, n)[:, None] / n) ** 2 + (B.f32(B.arange(n // 2 + 1)) / n) ** 2
        return None, (
            noise(B, (count, n, n), 1) + 0.2,
            B.f32(hits > -0.3) * (hits + 1),
            k2 * 100 + 0.05,
        )

    def dot(a: Array, b: Array) -> Array:
        return (a * b).sum((1, 2))[:, None, None]

    def iterate(state: State, inv_noise: Array, inv_signal: Array) -> State:
        x, r, p, rr = state
        ap = B.fft.irfft2(B.fft.rfft2(p) * inv_signal, (n, n)) + inv_noise * p
        alpha = rr / dot(p, ap)
        x, r = x + alpha * p, r - alpha * ap
        new = dot(r, r)
        return x, r, r + new / rr * p, new

    # JAX compiles the whole solve. torch.compile would unroll the loop, so it gets one iteration.
    solve = B.loop(iterate if B.traced else B.jit(iterate), 50)

    def step(data: Array, inv_noise: Array, inv_signal: Array) -> Array:
        r = data * inv_noise
        return solve((B.xp.zeros_like(r), r, r, dot(r, r)), inv_noise, inv_signal)[0]

    step, (_, constants) = B.jit(step) if B.traced else step, B.setup(setup)()
    return None, lambda _: step(*constants), lambda x: x
