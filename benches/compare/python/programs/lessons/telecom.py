"""Codes, pictures and speech."""

import numpy as np
from libraries import Library

from ..common import Program, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def ldpc(B: Library, lift: int, words: int) -> Program:
    xp, checks, bits = B.xp, 3 * lift, 6 * lift
    most = 32767 if B.name in TORCH else np.int16(32767)
    edge = np.arange(6 * checks)
    k, r, z = edge // checks, edge % checks // lift, edge % lift
    bit_of, edge_of = k * lift + (z + r * k * (37 * k + 11 * r)) % lift, np.zeros(3 * bits, int)
    edge_of[r * bits + bit_of] = edge
    bit_of, edge_of = (B.index(B.array(x)) for x in (bit_of.reshape(6, -1), edge_of.reshape(3, -1)))
    channel = formula(
        B, (bits, words), "int16", lambda i, w: xp.floor(16 * scramble(i * words + w)) + 12
    )

    def step(state, channel, bit_of, edge_of, slots):
        belief, messages = state
        incoming = belief[bit_of] - messages
        size, negative = xp.abs(incoming), incoming < 0
        first, at = size.min(0) if B.name in TORCH else (size.min(0), size.argmin(0))
        weakest = slots == at
        second = xp.amin(xp.where(weakest, most, size), 0)
        reply = xp.where(weakest, xp.clip(second - 1, 0, 127), xp.clip(first - 1, 0, 127))
        odd = (negative.sum(0, dtype=xp.int8) & 1) == 1
        messages = xp.where(negative ^ odd, -reply, reply)
        return channel + messages.reshape(-1, words)[edge_of].sum(0, dtype=xp.int16), messages

    state = B.cast(channel, "int16") + 0, B.zeros((6, checks, words), "int16")
    constants = channel, bit_of, edge_of, B.arange(6).reshape(6, 1, 1)
    return state, B.jit(step, (0,)), lambda state: B.f32(state[0]), *constants


# The lifting steps of the CDF 9/7 wavelet, and its scale.
LIFTS = ((-1.5861343, -0.05298012), (0.8829111, 0.44350687))
SCALE = 1.1496044


def wavelet_shrinkage(B: Library, h: int, w: int) -> Program:
    xp = B.xp

    def lift(x, weight, other, shift, axis):
        pair = other + xp.roll(other, shift, axis)
        return xp.add(x, pair, alpha=weight) if B.name in TORCH else x + weight * pair

    def analyse(x, axis):
        if B.traced:
            low, high = (B.jax.lax.slice_in_dim(x, k, None, 2, axis) for k in (0, 1))
        else:
            low, high = (x[::2], x[1::2]) if axis == 0 else (x[:, ::2], x[:, 1::2])
        for predict, update in LIFTS:
            high = lift(high, predict, low, -1, axis)
            low = lift(low, update, high, 1, axis)
        return low * SCALE, high / SCALE

    def synthesise(low, high, axis):
        low, high = low / SCALE, high * SCALE
        for predict, update in LIFTS[::-1]:
            low = lift(low, -update, high, 1, axis)
            high = lift(high, -predict, low, -1, axis)
        shape = (-1, low.shape[1]) if axis == 0 else (low.shape[0], -1)
        return xp.stack([low, high], axis + 1).reshape(shape)

    def soft(x):
        return B.F.softshrink(x, 0.1) if B.name in TORCH else x - xp.clip(x, -0.1, 0.1)

    def shrink(x, levels):
        if levels == 0:
            return x
        low, high = analyse(x, 0)
        (ll, lh), (hl, hh) = analyse(low, 1), analyse(high, 1)
        low = synthesise(shrink(ll, levels - 1), soft(lh), 1)
        return synthesise(low, synthesise(soft(hl), soft(hh), 1), 0)

    def step(_, noisy):
        return shrink(noisy, 3)

    noisy = formula(
        B,
        (h, w),
        "float32",
        lambda i, j: xp.sin(i * 0.05) * xp.cos(j * 0.03) + 0.3 * scramble(i * w + j),
    )
    return B.zeros((h, w), "float32"), B.jit(step), lambda u: u, noisy


def echo_canceller(B: Library, mics: int, parts: int, n: int) -> Program:
    # The recording is longer than all the runs.
    xp, blocks = B.xp, 4096

    def heard(t, c, j):
        now = (t + 1) * n + j + 1000
        return 0.6 * scramble(now - 3 * c - 5) - 0.3 * scramble(now - 7 * c - 40)

    far = formula(B, (blocks, 2 * n), "float32", lambda t, j: scramble(t * n + j + 1000))
    near = formula(B, (blocks, mics, n), "float32", heard)

    def step(state, far, near):
        t, history, power, weights = state
        history = xp.concatenate([B.fft.rfft(far[t].reshape(1, -1)), history[:-1]])
        energy = history.real**2 + history.imag**2 if B.traced else xp.abs(history) ** 2
        power = 0.9 * power + 0.1 * energy.mean(0)
        echo = B.fft.irfft((weights * history).sum(1), 2 * n)[:, n:]
        error = B.fft.rfft(B.pad(near[t] - echo, ((0, 0), (n, 0))))
        gradient = history.conj() * (error * (0.5 / parts / (power + 1)))[:, None]
        weights += B.fft.rfft(B.fft.irfft(gradient, 2 * n)[..., :n], 2 * n)
        return t + 1, history, power, weights

    def in_pairs(state, far, near):
        """The same, with real and imaginary parts along a last axis."""
        t, history, power, weights = state
        real, whole = xp.view_as_real, xp.view_as_complex
        history = xp.cat([real(B.fft.rfft(far[t])), history[:-1]])
        (a, b), (c, d) = history.unbind(-1), weights.unbind(-1)
        power = 0.9 * power + 0.1 * (a * a + b * b).mean(0)
        echo = xp.stack([(a * c - b * d).sum(1), (a * d + b * c).sum(1)], -1)
        error = near[t][0] - B.fft.irfft(whole(echo), 2 * n)[:, n:]
        error = real(B.fft.rfft(B.F.pad(error, (n, 0)))) * (0.5 / parts / (power + 1))[:, None]
        c, d = error[:, None].unbind(-1)
        gradient = B.fft.irfft(whole(xp.stack([a * c + b * d, a * d - b * c], -1)), 2 * n)
        return t + 1, history, power, weights + real(B.fft.rfft(gradient[..., :n], 2 * n))

    power = B.zeros(n + 1, "float32") + n
    if B.name == "torch.compile":
        history, weights = (B.zeros((*s, parts, n + 1, 2), "float32") for s in ((), (mics,)))
        state = B.counter(), history, power, weights
        return state, B.jit(in_pairs), lambda state: state[3][..., 0], far, near
    history, weights = (B.zeros((*s, parts, n + 1), "complex64") for s in ((), (mics,)))
    state = B.counter(), history, power, weights
    return state, B.jit(step), lambda state: state[3].real, far, near
