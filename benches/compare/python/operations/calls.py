"""The twins of the sections that time one call."""

import threading
from typing import Any

import cupy
import jax
import numpy
import torch

from libraries import Library

from .common import Work, adopt, real, signal, work


def allocate(peer: Library) -> Work | None:
    if peer.compiles:
        return None
    where = {"device": "cuda"} if peer.xp is torch else {}
    return (lambda: peer.xp.empty(1 << 20, dtype=peer.xp.uint8, **where)), (lambda: None)


def add_one(peer: Library) -> Work:
    return work(peer, lambda x: x + 1, real([1024], 1))


def small_fft(peer: Library, form: str) -> Work:
    return work(peer, lambda x: peer.xp.fft.fft2(x), signal(form, [256, 256], 1, 64))


def threaded_fft(peer: Library, form: str) -> Work | None:
    """Eight threads with a stream each. JAX has no streams, and torch.compile only costs time."""
    if peer.compiles:
        return None
    call, check = small_fft(peer, form)
    on_torch, gpu = peer.xp is torch, cupy.cuda.Device().id
    streams = [
        torch.cuda.Stream() if on_torch else cupy.cuda.Stream(non_blocking=True) for _ in range(8)
    ]

    def worker(stream: Any) -> None:
        cupy.cuda.Device(gpu).use()
        with torch.cuda.stream(stream) if on_torch else stream:
            for _ in range(500):
                call()

    def everyone() -> None:
        threads = [threading.Thread(target=worker, args=(stream,)) for stream in streams]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    return everyone, check


def fused(peer: Library) -> Work:
    inputs = [real([1 << 27], seed) for seed in (1, 2, 3)]
    return work(peer, lambda a, b, c: a * b + peer.xp.sin(c) * 2 - a, *inputs)


def distance(peer: Library) -> Work:
    return work(peer, lambda a, b: ((a - b) ** 2).sum(), real([1 << 27], 1), real([1 << 27], 2))


def axis_sum(peer: Library, rows: str, axis: str) -> Work:
    along = int(axis)
    return work(peer, lambda a: a.sum(along), real([int(rows), (1 << 27) // int(rows)], 1))


def transpose(peer: Library) -> Work:
    def copy(a: Any) -> Any:
        return a.T.contiguous() if peer.xp is torch else a.T.copy()

    return work(peer, copy, real([8192, 16384], 1))


def large_fft(peer: Library) -> Work:
    return work(peer, lambda x: peer.xp.fft.fftn(x), signal("complex", [512] * 3, 1, 32))


def matmul(peer: Library) -> Work:
    return work(peer, lambda a, b: a @ b, real([4096] * 2, 1), real([4096] * 2, 2))


def row_filter(peer: Library, form: str, bits: str, length: str) -> Work:
    fft, n, width = peer.xp.fft, int(length), int(bits)
    rows = (1 << 30) // (width // 4) // n
    if form == "real":
        inputs = signal(form, [2 * rows, n], 1, width), cupy.fft.rfft(real([n], 2, width))
        return work(peer, lambda x, k: fft.irfft(fft.rfft(x) * k, n), *inputs)
    inputs = signal(form, [rows, n], 1, width), signal(form, [n], 2, width)
    return work(peer, lambda x, k: fft.ifft(fft.fft(x) * k), *inputs)


def convolution(peer: Library, bits: str, first: str, count: str) -> Work:
    fft, shape, axes = peer.xp.fft, [int(count), 256, 256], tuple(range(int(first), 3))
    inputs = signal("complex", shape, 1, int(bits)), signal("complex", shape[axes[0] :], 2, int(bits))
    return work(peer, lambda x, k: fft.ifftn(fft.fftn(x, None, axes) * k, None, axes), *inputs)


def upload(peer: Library) -> Work | None:
    values, gpu = real([64 << 20], 1).get(), cupy.cuda.Device().id
    call = {
        "CuPy": lambda: cupy.asarray(values),
        "PyTorch": lambda: torch.from_numpy(values).cuda(),
        "jax.jit": lambda: jax.device_put(values, jax.devices()[gpu]),
    }.get(peer.name)
    return (call, call) if call else None


def download(peer: Library) -> Work | None:
    x = adopt(peer, real([64 << 20], 1))
    call = {
        "CuPy": lambda: x.get(),
        "PyTorch": lambda: x.cpu().numpy(),
        # JAX keeps an array's host copy, so each call needs a new array; that takes 0.2 ms.
        "jax.jit": lambda: numpy.asarray(x + 0),
    }.get(peer.name)
    return (call, call) if call else None
