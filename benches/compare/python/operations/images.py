"""The twins of images.rs. Each peer uses its own routine if it has one."""

import math

import cupy
import jax.scipy.ndimage
import numpy
from cupyx.scipy.fft import next_fast_len

from libraries import Array, Library

from .common import CUPY, JAX, TORCH, Work, real, work


def shifted(peer: Library, x: Array, size: int) -> list[Array]:
    """Each element of a square window over the last two axes, with the edges repeated."""
    n, reach = x.shape[-1], size // 2
    if peer.name == TORCH:
        padded = peer.F.pad(x[None], (reach,) * 4, mode="replicate")[0]
    else:
        padded = peer.xp.pad(x, [(0, 0)] * (x.ndim - 2) + [(reach, reach)] * 2, "edge")
    return [padded[..., i : i + n, j : j + n] for i, j in numpy.ndindex(size, size)]


def blur(peer: Library, n: int) -> Work:
    frames = real([4, n, n], 1)
    if peer.name == CUPY:
        return work(peer, lambda x: peer.ndi.gaussian_filter(x, (0, 4, 4), mode="nearest"), frames)
    bell = [math.exp(-0.5 * (at / 4) ** 2) for at in range(-16, 17)]
    w = peer.array(numpy.array(bell, "float32") / numpy.float32(sum(bell)))
    return work(peer, lambda x: peer.correlate1d(peer.correlate1d(x, w, 1), w, 2), frames)


def correlate(peer: Library, n: int) -> Work:
    def call(x: Array, w: Array) -> Array:
        if peer.name == CUPY:
            return peer.ndi.correlate(x, w[None], mode="nearest")
        if peer.name == TORCH:
            padded = peer.F.pad(x[:, None], (2,) * 4, mode="replicate")
            return peer.F.conv2d(padded, w[None, None])[:, 0]
        return sum(part * w[at // 5, at % 5] for at, part in enumerate(shifted(peer, x, 5)))

    return work(peer, call, real([4, n, n], 1), real([5, 5], 2))


def convolve(peer: Library, n: int) -> Work:
    """What `fftconvolve` does."""
    fft, lengths = peer.xp.fft, (next_fast_len(n + 62),) * 2

    def call(x: Array, w: Array) -> Array:
        full = fft.irfft2(fft.rfft2(x, lengths) * fft.rfft2(w, lengths), lengths)
        return full[:, 31 : 31 + n, 31 : 31 + n]

    return work(peer, call, real([4, n, n], 1), real([63, 63], 2))


def median(peer: Library, n: int) -> Work:
    def call(x: Array) -> Array:
        if peer.name == CUPY:
            return peer.ndi.median_filter(x, 5, mode="nearest")
        if peer.name == TORCH:
            return peer.median0(peer.xp.stack(shifted(peer, x[None], 5)))[0]
        return peer.xp.sort(peer.xp.stack(shifted(peer, x, 5), -1))[..., 12]

    return work(peer, call, real([n, n], 1))


def warp(peer: Library, n: int) -> Work:
    x, (i, j) = real([n + 1] * 2, 1), numpy.indices((n + 1,) * 2, "float32", sparse=True)
    u, v = (63 * i + 2 * j) / 64, (63 * j - i) / 64
    if peer.name == TORCH:
        grid = peer.array(numpy.stack([v, u], -1)[None] * (2 / n) - 1)
        sample = peer.F.grid_sample
        return work(peer, lambda x: sample(x[None, None], grid, "bilinear", "border", True)[0, 0], x)
    ndi = peer.ndi if peer.name == CUPY else jax.scipy.ndimage
    at = cupy.asarray(numpy.stack([u, v]))
    return work(peer, lambda x, at: ndi.map_coordinates(x, at, order=1, mode="nearest"), x, at)


def dct(peer: Library, n: int) -> Work | None:
    return peer.sfft and work(peer, lambda x: peer.sfft.dct(x), real([4, n, n], 1))


def idct(peer: Library, n: int) -> Work | None:
    return peer.sfft and work(peer, lambda x: peer.sfft.idct(x), real([4, n, n], 1))


def dctn(peer: Library, n: int) -> Work | None:
    return peer.sfft and work(peer, lambda x: peer.sfft.dctn(x), real([n, n], 1, 64))


TWINS = {f.__name__: f for f in (blur, correlate, convolve, median, warp, dct, idct, dctn)}


def twin(peer: Library, name: str, side: str) -> Work | None:
    """torch.compile is left out, as it takes seconds to compile each."""
    if peer.name not in (CUPY, TORCH, JAX):
        return None
    if peer.name == TORCH:
        peer.prepare(wide=True)
    return TWINS[name](peer, int(side))
