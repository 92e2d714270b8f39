"""The twins of programs/filter_banks.rs."""

import numpy as np

from libraries import Library, total

from .common import PI, TAU, Program, formula, indices, scramble

FRAME, HOP = 512, 128


def griffinlim(B: Library, n: int) -> Program:
    xp, count = B.xp, (n - FRAME) // HOP + 1
    window = B.array((0.54 - 0.46 * np.cos(np.arange(FRAME) * (TAU / FRAME))).astype(np.float32))

    def start(i, window):
        target = B.cast(xp.sin(0.2 * i + 30 * xp.sin(0.001 * i)) + 0.3 * scramble(i), "float32")
        envelope = B.overlap_add(xp.broadcast_to(window * window, (count, FRAME)), HOP)
        return (
            B.cast(scramble(3 * i + 7), "float32"),
            abs(xp.fft.rfft(B.frames(target, FRAME, HOP) * window)),
            envelope,
        )

    x, magnitude, envelope = B.setup(start)(*indices(B, n), window)

    def step(x, window, magnitude, envelope):
        spectrum = xp.fft.rfft(B.frames(x, FRAME, HOP) * window)
        imposed = spectrum * (magnitude / (abs(spectrum) + 1e-8))
        return B.overlap_add(xp.fft.irfft(imposed, FRAME) * window, HOP) / envelope

    step = B.jit(step, (0,))
    return x, lambda x: step(x, window, magnitude, envelope), lambda x: x


def channelizer(B: Library, n: int) -> Program:
    xp, taps, channels = B.xp, 8, 2000
    blocks = n // channels
    count = blocks - taps + 1
    x = B.setup(
        lambda i: B.cast(
            scramble(i) + 1j * scramble(5 * i + 3) + 0.2 * xp.exp(0.7j * i), "complex64"
        )
    )(*indices(B, n))
    at = np.arange(taps)[:, None] + (np.arange(channels) + 0.5) / channels
    h = B.array((np.sinc(at - 4) * (0.54 - 0.46 * np.cos(at * (TAU / 8)))).astype(np.float32))

    def step(x, h):
        rows = x[: blocks * channels].reshape(blocks, channels)
        summed = total(rows[t : t + count] * h[t] for t in range(taps))
        return (abs(xp.fft.fft(summed)) ** 2).mean(0)

    step = B.jit(step)
    return None, lambda _: step(x, h), xp.sqrt


def mvdr(B: Library, n: int) -> Program:
    xp, mics, hop, bins, frames = B.xp, 16, 256, 257, 128 * n
    sound = formula(
        B,
        (mics, (frames + 1) * hop),
        "float32",
        lambda m, t: (
            0.1 * (xp.sin(0.3 * (t - 0.5 * m)) + xp.sin(0.71 * (t + 1.3 * m)))
            + scramble(t + 517 * m)
        ),
    )
    window = formula(B, (2 * hop,), "float32", lambda i: xp.sin(i * (PI / 512)))
    steer = formula(
        B, (n, bins, mics, 1), "complex64", lambda _, f, m, __: xp.exp(f * m * (-0.5j * TAU / 512))
    )

    def step(_, sound, window, steer, eye):
        x = B.permute(
            xp.fft.rfft(B.frames(sound, 2 * hop, hop) * window).reshape(mics, n, 128, bins),
            (1, 3, 0, 2),
        )
        cov = x @ x.conj().swapaxes(-1, -2) / 128
        power = cov.real.diagonal(0, 2, 3).mean(-1)[..., None, None]
        z = xp.linalg.solve(cov + 0.05 * power * eye, steer)
        w = z / (steer.conj() * z).sum(-2)[..., None]
        y = (w.conj().swapaxes(-1, -2) @ x)[:, :, 0].swapaxes(1, 2)
        parts = xp.fft.irfft(y.reshape(frames, bins), 2 * hop) * window
        return (
            B.pad(parts[:, :hop], ((0, 1), (0, 0))) + B.pad(parts[:, hop:], ((1, 0), (0, 0)))
        ).reshape(-1)

    return (
        xp.zeros_like(sound[0]),
        B.jit(step, (0,)),
        lambda y: y,
        sound,
        window,
        steer,
        B.array(np.eye(mics, dtype=np.float32)),
    )
