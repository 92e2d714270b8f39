"""Masks for chips, and arithmetic on encrypted data."""

from itertools import count, islice

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble
from .sensing import TORCH

BAND = 35


def lithography(B: Library, n: int, systems: int) -> Program:
    xp, half, cell = B.xp, BAND // 2, n / 20
    k, i, j = np.ogrid[:systems, :BAND, :BAND]
    angle = k * (2 * np.pi / systems)
    r2 = ((i - 17 + 6 * np.cos(angle)) ** 2 + (j - 17 + 6 * np.sin(angle)) ** 2) / 81
    optics = np.exp(-(r2**4) + 1j * r2) / systems**0.5
    # The inverse transforms are unscaled where that saves a pass, and the small factors make up.
    norm, scale = ("backward", 1) if B.traced else ("forward", 1 / n**2)
    forward, adjoint = (B.array((x * scale).astype("complex64")) for x in (optics, optics.conj()))
    at = B.array((np.arange(BAND) - half) % n)
    layout = formula(
        B,
        (n, n),
        "float32",
        lambda i, j: scramble(xp.floor((i + 0.5) / cell) * 20 + xp.floor((j + 0.5) / cell)) > 0.2,
    )
    sigmoid = xp.sigmoid if B.name in TORCH else B.special.expit

    def step(theta: Array, layout: Array, forward: Array, adjoint: Array, at: Array) -> State:
        mask = sigmoid(4 * theta)
        band = B.fft.fft2(mask)[at[:, None], at]
        # One axis at a time, so that lines of only padding, or outside the band, are skipped.
        fields = B.fft.ifft(B.fft.ifft(band * forward, n, 1, norm), n, 2, norm)
        if B.name == "torch.compile":
            parts = xp.view_as_real(fields)
            intensity = (parts[..., 0] ** 2 + parts[..., 1] ** 2).sum(0)
        elif B.name == "PyTorch":
            intensity = xp.linalg.vector_norm(xp.view_as_real(fields), dim=0).square().sum(-1)
        elif B.traced:
            intensity = (fields.real**2 + fields.imag**2).sum(0)
        else:
            intensity = xp.square(abs(fields)).sum(0)
        resist = sigmoid(50 * (intensity - 0.225))
        error = (resist - layout) * resist * (1 - resist)
        if B.name == "torch.compile":
            fields = xp.view_as_complex(parts * error[..., None])
        else:
            fields *= error
        back = (B.fft.fft(B.fft.fft(fields)[..., :BAND], None, 1)[:, :BAND] * adjoint).sum(0)
        spectrum = B.set(B.zeros((n, n), "complex64"), (at[:, None], at), back)
        return theta - 4 * B.fft.ifft2(spectrum, norm=norm).real * mask * (1 - mask)

    return layout - 0.5, B.jit(step, donate=(0,)), lambda theta: theta, layout, forward, adjoint, at


def ntt_product(B: Library, batch: int, limbs: int, n: int) -> Program:
    xp, order, bits = B.xp, 2 * n, n.bit_length() - 1
    candidates = (2**30 + 1 - k * order for k in count(1))
    primes = list(islice((q for q in candidates if (q % np.arange(2, 2**15)).all()), limbs))
    flipped = [int(f"{k:0{bits}b}"[::-1], 2) for k in range(n)]
    roots, inverses = [], []
    for q in primes:
        tries = (pow(g, (q - 1) // order, q) for g in count(2))
        psi = next(r for r in tries if pow(r, n, q) == q - 1)
        roots.append([pow(psi, k, q) for k in flipped])
        inverses.append([pow(psi, order - k, q) for k in flipped])
    roots, inverses = (B.array(np.array(x, "int64")[..., None]) for x in (roots, inverses))
    moduli = B.array(np.array(primes, "int64")[:, None, None])

    def residue(at: Array) -> Array:
        return xp.floor((scramble(at) + 1) * 2**28)

    plain = formula(B, (limbs, n), "int64", lambda k, j: residue((k * n + j) * 3 + 1) + 1)
    first = formula(B, (batch, limbs, n), "int64", lambda c, k, j: residue((c * limbs + k) * n + j))

    def put(pairs: Array, a: Array, b: Array, q: Array) -> Array:
        """Eager libraries reduce straight into the halves of the array."""
        if B.compiles:
            return xp.stack([a % q, b % q], 3)
        xp.remainder(a, q, out=pairs[:, :, :, 0])
        xp.remainder(b, q, out=pairs[:, :, :, 1])
        return pairs

    def step(x: Array, plain: Array, roots: Array, inverses: Array, q: Array) -> State:
        for stage in range(bits):
            m = 1 << stage
            pairs = x.reshape(batch, limbs, m, 2, -1)
            u, v = pairs[:, :, :, 0], pairs[:, :, :, 1] * roots[:, m : 2 * m]
            x = put(pairs, u + v, u - v, q)
        x = x.reshape(batch, limbs, n) * plain % q[:, 0]
        for stage in range(bits - 1, -1, -1):
            m = 1 << stage
            pairs = x.reshape(batch, limbs, m, 2, -1)
            u, v = pairs[:, :, :, 0], pairs[:, :, :, 1]
            x = put(pairs, u + v, (u - v) * inverses[:, m : 2 * m], q)
        return x.reshape(batch, limbs, n)

    step = B.jit(step, donate=(0,))
    return first, step, lambda x: B.cast(x, "float64"), plain, roots, inverses, moduli
