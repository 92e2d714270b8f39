"""Brains, reads, microscopes and proteins."""

import math
from typing import Any

import numpy as np
from libraries import Array, Library

from ..common import Program, State, formula, scramble

TORCH = "PyTorch", "torch.compile"


def phase_locking(B: Library, channels: int, trials: int, scales: int, n: int) -> Program:
    xp = B.xp

    def sample(c: Array, r: Array, t: Array) -> Array:
        return scramble((c * trials + r) * n + t) + xp.sin(t * 0.25 + c) * 0.3

    def morlet(s: Array, k: Array) -> Array:
        return xp.exp((k / (xp.exp(s * (-2.5 / scales)) * (0.2 * n)) - 1) ** 2 * -18)

    epochs = formula(B, (channels, trials, n), "float32", sample)
    # The wavelets carry the inverse transform's scale, where that saves a pass.
    scale, norm = (1, "backward") if B.name == "jax.jit" else (1 / n, "forward")
    wavelets = formula(B, (scales, n), "float32", lambda s, k: morlet(s, k) * scale)

    def step(_: State, epochs: Array, wavelets: Array) -> State:
        spectrum = B.fft.fft(epochs)[:, :, None]
        if B.name == "torch.compile":
            product = xp.view_as_complex(xp.view_as_real(spectrum) * wavelets[..., None])
            z = xp.view_as_real(B.fft.ifft(product, norm=norm))
            re, im = z[..., 0], z[..., 1]
        else:
            z = B.fft.ifft(spectrum * wavelets, norm=norm)
            re, im = z.real, z.imag
        if B.compiles:
            power = re * re + im * im
            inverse = (power + 1e-6) ** -0.5
            coherence = xp.hypot((re * inverse).mean(1), (im * inverse).mean(1))
        else:
            power = abs(z) ** 2
            z *= (power + 1e-6) ** -0.5
            coherence = abs(z.mean(1))
        return xp.stack([xp.sqrt(power.mean(1)), coherence], 1)

    return B.zeros((channels, 2, scales, n), "float32"), B.jit(step), lambda x: x, epochs, wavelets


def adapter_alignment(B: Library, count: int, length: int) -> Program:
    xp, gap = B.xp, 3
    adapter = 1, 3, 2, 3, 1, 3, 1, 3, 3, 0, 3, 0, 1, 0, 1, 0, 3, 1, 3

    def letter(r: Array, j: Array) -> Array:
        return xp.floor(scramble(r * length + j) * 1.999 + 2.0001)

    reads = formula(B, (count, length), "uint8", letter)
    ramp = B.array(np.arange(length, dtype="int32") * gap)
    match, miss, zero = (B.array(np.array(x, "int32")) for x in (2, -3, 0))

    def extend(row: Array, ramp: Array) -> Array:
        """Carries gaps along a row."""
        if B.name in TORCH:
            return xp.cummax(row + ramp, 1).values - ramp
        if B.name == "jax.jit":
            return B.jax.lax.cummax(row + ramp, 1) - ramp
        # CuPy has no running maximum. No score pays for a gap of 16, so four doublings do.
        for k in 1, 2, 4, 8:
            xp.maximum(row[:, k:], row[:, :-k] - k * gap, out=row[:, k:])
        return row

    def step(_: State, reads: Array, ramp: Array, match: Array, miss: Array, zero: Array) -> State:
        row, best = B.zeros((count, length), "int32"), B.zeros((count,), "int32")
        for base in adapter:
            diagonal = xp.where(reads == base, match, miss)
            if B.compiles:
                diagonal = diagonal + B.pad(row[:, :-1], ((0, 0), (1, 0)))
            else:
                B.add_to(diagonal, np.s_[:, 1:], row[:, :-1])
            row = extend(xp.maximum(xp.maximum(diagonal, row - gap), zero), ramp)
            best = xp.maximum(best, xp.amax(row, 1))
        return best

    constants = reads, ramp, match, miss, zero
    return B.zeros((count,), "int32"), B.jit(step), lambda x: B.cast(x, "float64"), *constants


def spot_fit(B: Library, spots: int, side: int) -> Program:
    xp, half, pixels = B.xp, side / 2, side * side

    def sample(s: Array, i: Array, j: Array) -> Array:
        y = i + (0.5 - half) - scramble(s) * 0.6
        x = j + (0.5 - half) - scramble(s + 3000) * 0.6
        mean = xp.exp((y * y + x * x) / -3.6) * 90 + 10
        return mean + xp.sqrt(mean) * scramble((s * side + i) * side + j)

    counts = formula(B, (spots, side, side), "float32", sample)
    edges = formula(B, (side + 1,), "float32", lambda e: e - half)
    damping = B.array((np.eye(5) * 0.1 + 1).astype("float32"))
    first = B.array(np.tile(np.float32([0, 0, 0.9, 1.2, 1.4]), (spots, 1)))

    def step(fit: Array, counts: Array, edges: Array, damping: Array) -> State:
        width = fit[:, 4, None, None]
        t = (edges - fit[:, :2, None]) / width
        bell = xp.exp(t * t * -0.5) / (width * -math.sqrt(math.tau))
        shares = xp.diff(B.special.erf(t * math.sqrt(0.5))) * 0.5, xp.diff(bell), xp.diff(bell * t)
        ey, dy, sy = (e[:, 0, :, None] for e in shares)
        ex, dx, sx = (e[:, 1, None, :] for e in shares)
        photons = fit[:, 2, None, None] * 1000
        shape = ey * ex
        model = photons * shape + fit[:, 3, None, None] * 10
        slopes = [
            photons * dy * ex,
            photons * dx * ey,
            shape * 1000,
            xp.full_like(shape, 10),
            photons * sy * ex + photons * sx * ey,
        ]
        jacobian = xp.stack(slopes, 1).reshape(spots, 5, pixels)
        weighted = jacobian / model.reshape(spots, 1, pixels)
        residual = (counts - model).reshape(spots, 1, pixels)
        if B.compiles:  # Sums fuse, where products this thin would go to cuBLAS.
            fisher = (weighted[:, :, None] * jacobian[:, None]).sum(-1)
            score = (weighted * residual).sum(-1)[..., None]
        else:
            fisher, score = weighted @ jacobian.swapaxes(1, 2), weighted @ residual.swapaxes(1, 2)
        if B.name in TORCH:
            return fit + xp.linalg.solve_ex(fisher * damping, score)[0][..., 0]
        return fit + xp.linalg.solve(fisher * damping, score)[..., 0]

    return first, B.jit(step), lambda x: x, counts, edges, damping


def docking(B: Library, rotations: int, m: int, n: int) -> Program:
    xp, middle, axes = B.xp, (m - 1) / 2, (-3, -2, -1)

    def grid(s: Array, seed: Array) -> Array:
        def at(i: Array, j: Array, k: Array) -> Array:
            r = sum(((x + 0.5) / s - 0.5) ** 2 for x in (i, j, k))
            return xp.exp(r * r * -200) * scramble((i * s + j) * s + k + seed)

        return formula(B, (s, s, s), "float32", at)

    ligand = xp.stack([grid(m, 0), grid(m, 1000)])
    receptor = xp.stack([B.fft.rfftn(grid(n, seed)) for seed in (2000, 3000)])
    if B.name == "torch.compile":
        receptor = xp.view_as_real(receptor.contiguous())
    angles = formula(B, (rotations, 3), "float32", lambda r, a: scramble(r * 3 + a + 500) * 3)
    offset = formula(B, (m,), "float32", lambda i: i - middle)

    def rotate(ligand: Array, at: Array) -> Any:
        if B.name in TORCH:
            where = xp.stack(xp.broadcast_tensors(*at[::-1]), -1).reshape(1, -1, m, m, 3) / middle
            out = B.F.grid_sample(ligand[None], where, align_corners=True)
            return out.reshape(2, rotations, m, m, m)
        at = [x + middle for x in xp.broadcast_arrays(*at)]
        at, mode = (at, "constant") if B.name == "jax.jit" else (xp.stack(at), "grid-constant")
        return [B.ndi.map_coordinates(ligand[k], at, order=1, mode=mode) for k in range(2)]

    def step(_: State, ligand: Array, receptor: Array, angles: Array, offset: Array) -> State:
        at = [offset.reshape(shape) for shape in ((m, 1, 1), (1, m, 1), (1, 1, m))]
        cos, sin = (f(angles).reshape(rotations, 3, 1, 1, 1) for f in (xp.cos, xp.sin))
        for k, (p, q) in enumerate(((0, 1), (1, 2), (0, 1))):
            c, s = cos[:, k], sin[:, k]
            at[p], at[q] = c * at[p] - s * at[q], s * at[p] + c * at[q]
        turned = rotate(ligand, at)
        shape, charge = (B.fft.rfftn(turned[k], (n, n, n), axes) for k in range(2))
        if B.name == "torch.compile":
            (a, b), (c, d) = xp.view_as_real(shape).unbind(-1), xp.view_as_real(charge).unbind(-1)
            (e, f), (g, h) = receptor[0].unbind(-1), receptor[1].unbind(-1)
            parts = [a * e + b * f + c * g + d * h, a * f - b * e + c * h - d * g]
            spectrum = xp.view_as_complex(xp.stack(parts, -1))
        else:
            spectrum = shape.conj() * receptor[0]
            spectrum += charge.conj() * receptor[1]
        scores = B.fft.irfftn(spectrum, (n, n, n), axes)
        if B.name == "CuPy":  # Its reductions give one block to each result.
            return scores.reshape(rotations * n, -1).max(1).reshape(rotations, n).max(1)
        return xp.amax(scores, (1, 2, 3))

    constants = ligand, receptor, angles, offset
    return B.zeros((rotations,), "float32"), B.jit(step), lambda x: x, *constants
