"""The twins of linalg.rs."""

import math

import cupy

from libraries import Library

from .common import CUPY, JAX, TORCH, Work, real, work

# Which of several results is compared. All of them are computed.
COMPARED = {"qr": 1, "eigh": 0, "svd": 1}


def twin(peer: Library, name: str, *numbers: str) -> Work | None:
    """torch.compile is left out, as it calls the same routines as PyTorch."""
    if peer.name not in (CUPY, TORCH, JAX):
        return None
    count, n, bits = map(int, numbers)
    noise = real([n, n] if count == 1 else [count, n, n], 1, bits)
    a = noise + noise.swapaxes(-1, -2) + cupy.eye(n, dtype=noise.dtype) * (2 * math.sqrt(n))
    inputs = [a, noise[..., :1].copy()] if name == "solve" else [a]
    routine, options = getattr(peer.xp.linalg, name), {"full_matrices": False} if name == "svd" else {}
    call, _ = work(peer, lambda *x: routine(*x, **options), *inputs)
    return call, (lambda: call()[COMPARED[name]]) if name in COMPARED else call
