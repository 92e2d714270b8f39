"""What the operations share. CuPy makes the inputs of every peer."""

from collections.abc import Callable
from typing import Any

import cupy

import data
from libraries import Function, Library

CUPY, TORCH, JAX = "CuPy", "PyTorch", "jax.jit"

Call = Callable[[], Any]
# The call to time, and one that gives the result to check.
Work = tuple[Call, Call]


def real(shape: list[int], seed: int, bits: int = 32) -> cupy.ndarray:
    return data.real(cupy, shape, seed, bits)


def signal(form: str, shape: list[int], seed: int, bits: int) -> cupy.ndarray:
    x = real(shape, seed, bits)
    return x if form == "real" else x + 1j * real(shape, seed + 50, bits)


def adopt(peer: Library, x: cupy.ndarray) -> Any:
    cupy.cuda.Device().synchronize()
    return peer.xp.from_dlpack(x)


def work(peer: Library, function: Function, *inputs: cupy.ndarray) -> Work:
    compiled, args = peer.jit(function), [adopt(peer, x) for x in inputs]
    return (lambda: compiled(*args)), (lambda: compiled(*args))
