"""The twins of sorting.rs. Each peer uses its own routine, and sorts are stable."""

import cupy
import jax

from libraries import Array, Function, Library

from .common import CUPY, JAX, TORCH, Work, adopt, real, work

LEN = 1 << 27


def line() -> Array:
    return real([LEN], 1)


def lines() -> Array:
    return real([65536, 1024], 1)


def levels() -> Array:
    return ((line() + 0.5) * 4096).astype("int32")


def sorter(peer: Library) -> Function:
    return (lambda x: x.sort(stable=True).values) if peer.name == TORCH else peer.xp.sort


def argsorter(peer: Library) -> Function:
    return (lambda x: x.argsort(stable=True)) if peer.name == TORCH else peer.xp.argsort


def greatest(peer: Library, k: int) -> Function:
    """CuPy has nothing that is faster than its sort."""
    if peer.name == CUPY:
        return lambda x: cupy.sort(x)[..., : -k - 1 : -1].copy()
    return lambda x: (x.topk(k) if peer.name == TORCH else jax.lax.top_k(x, k))[0]


def median(peer: Library, x: Array, axis: int) -> Work | None:
    if peer.name != TORCH:
        return work(peer, lambda x: peer.xp.median(x, axis), x)
    # Its `median` gives the lesser of the middle two. That is what is timed.
    own, middle = adopt(peer, x), x.shape[axis] // 2
    time = own.median if x.ndim == 1 else lambda: own.median(axis).values
    if x.shape[axis] % 2 == 1:
        return time, time
    return time, lambda: own.sort(axis).values.narrow(axis, middle - 1, 2).mean(axis)


def eager(peer: Library, function: Function, x: Array) -> Work:
    """For results whose shape depends on the values, which `jax.jit` refuses."""
    own = adopt(peer, x)
    return (lambda: function(own)), (lambda: function(own))


def histogram(peer: Library) -> Work:
    if peer.name == TORCH:
        return work(peer, lambda x: x.histc(256, -0.5, 0.5), line())
    return work(peer, lambda x: peer.xp.histogram(x, 256, (-0.5, 0.5))[0], line())


TWINS = {
    "sort": lambda p: work(p, sorter(p), line()),
    "argsort": lambda p: work(p, argsorter(p), line()),
    "sort_rows": lambda p: work(p, sorter(p), lines()),
    "argsort_rows": lambda p: work(p, argsorter(p), lines()),
    "top": lambda p: work(p, greatest(p, 100), line()),
    "top_rows": lambda p: work(p, greatest(p, 16), lines()),
    "search": lambda p: work(p, p.xp.searchsorted, cupy.sort(real([65536], 2)), line()),
    "median": lambda p: median(p, line(), 0),
    "median_rows": lambda p: median(p, lines(), 1),
    "median_frames": lambda p: median(p, real([101, 1024, 1024], 1), 0),
    "nonzero": lambda p: eager(p, lambda x: p.xp.where(x > 0.4)[0], line()),
    "extract": lambda p: eager(p, lambda x: x[x > 0], line()),
    "unique": lambda p: eager(p, p.xp.unique, levels()),
    "histogram": histogram,
    "bincount": lambda p: work(p, lambda i: p.bincount(i, None, 4096), levels()),
    "weighted": lambda p: work(p, lambda i, w: p.bincount(i, w, 4096), levels(), real([LEN], 2)),
}


def twin(peer: Library, name: str) -> Work | None:
    """torch.compile is left out, as it calls the same routines as PyTorch."""
    return TWINS[name](peer) if peer.name in (CUPY, TORCH, JAX) else None
