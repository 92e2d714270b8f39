"""Codes and pictures."""

from typing import Any

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble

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

    def step(state: State, channel: Array, bit_of: Array, edge_of: Array, slots: Array) -> State:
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

    def lift(x: Array, weight: Array, other: Array, shift: Array, axis: int) -> Array:
        pair = other + xp.roll(other, shift, axis)
        return xp.add(x, pair, alpha=weight) if B.name in TORCH else x + weight * pair

    def analyse(x: Array, axis: int) -> tuple[Any, ...]:
        if B.traced:
            low, high = (B.jax.lax.slice_in_dim(x, k, None, 2, axis) for k in (0, 1))
        else:
            low, high = (x[::2], x[1::2]) if axis == 0 else (x[:, ::2], x[:, 1::2])
        for predict, update in LIFTS:
            high = lift(high, predict, low, -1, axis)
            low = lift(low, update, high, 1, axis)
        return low * SCALE, high / SCALE

    def synthesise(low: Array, high: Array, axis: int) -> Array:
        low, high = low / SCALE, high * SCALE
        for predict, update in LIFTS[::-1]:
            low = lift(low, -update, high, 1, axis)
            high = lift(high, -predict, low, -1, axis)
        shape = (-1, low.shape[1]) if axis == 0 else (low.shape[0], -1)
        return xp.stack([low, high], axis + 1).reshape(shape)

    def soft(x: Array) -> Array:
        return B.F.softshrink(x, 0.1) if B.name in TORCH else x - xp.clip(x, -0.1, 0.1)

    def shrink(x: Array, levels: int) -> Array:
        if levels == 0:
            return x
        low, high = analyse(x, 0)
        (ll, lh), (hl, hh) = analyse(low, 1), analyse(high, 1)
        low = synthesise(shrink(ll, levels - 1), soft(lh), 1)
        return synthesise(low, synthesise(soft(hl), soft(hh), 1), 0)

    def step(_: State, noisy: Array) -> State:
        return shrink(noisy, 3)

    noisy = formula(
        B,
        (h, w),
        "float32",
        lambda i, j: xp.sin(i * 0.05) * xp.cos(j * 0.03) + 0.3 * scramble(i * w + j),
    )
    return B.zeros((h, w), "float32"), B.jit(step), lambda u: u, noisy
