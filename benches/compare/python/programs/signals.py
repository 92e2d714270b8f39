"""The twins of programs/signals.rs."""

from libraries import Array, Library

from .common import PI, TAU, Program, State, cis, compiled, noise, norm_sqr


def welch(B: Library, n: int, median: bool) -> Program:
    def setup() -> tuple[State, tuple[Array, ...]]:
        x = noise(B, (n,), 1) + B.xp.sin(B.f32(B.arange(n) % 50) * (TAU / 50)) * 0.1 + 2
        hann = 0.5 - 0.5 * B.xp.cos(B.f32(B.arange(1024)) * (TAU / 1024))
        k = B.arange(513)
        return None, (x, hann, (B.f32((k > 0) & (k < 512)) + 1) / (hann * hann).sum())

    def step(_: None, x: Array, hann: Array, scale: Array) -> Array:
        frames = B.frames(x, 1024, 512)
        power = norm_sqr(B.fft.rfft((frames - frames.mean(1)[:, None]) * hann))
        return (B.median0(power) if median else power.mean(0)) * scale

    return compiled(B, setup, step)


def radar(B: Library, pulses: int, beams: int, n: int) -> Program:
    def setup() -> tuple[State, tuple[Array, ...]]:
        r, p, k, length = B.arange(n), B.arange(pulses), B.arange(beams)[:, None], n // 10
        chirp = cis(B, B.f32(r * r % (2 * length)) * (PI / length)) * B.f32(r < length)
        turn = p[:, None, None] * (k * 3 + 5) % pulses
        echo = chirp[B.index((r - k * 37 - 50) % n)] * cis(B, B.f32(turn) * (TAU / pulses))
        shape = (pulses, beams, n)
        data = B.complex(noise(B, shape, 1), noise(B, shape, 2)) + echo * 0.2
        return None, (
            data,
            B.fft.fft(chirp).conj() * 1.0,
            B.f32(abs(B.arange(41) - 20) > 4) * (1 / 32),
        )

    def step(_: None, data: Array, matched: Array, training: Array) -> Array:
        power = norm_sqr(B.fft.fft(B.fft.ifft(B.fft.fft(data) * matched), None, 0))
        return B.flatnonzero(power > B.correlate1d(power, training, 2) * 17)

    return compiled(B, setup, step)
