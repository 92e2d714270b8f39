"""What the twins share: their form, and their inputs."""

import math
from typing import Any

import numpy as np

from libraries import Array, Function, Library

PI, TAU = math.pi, math.tau

State = Any
# The first state, the step from one state to the next, and the field of a state to compare. Any
# further items are constants, which the step takes after the state.
Program = tuple[State, Function, Function, *tuple[Any, ...]]

IN = slice(1, -1)
INNER = (IN, IN, IN)


def compiled(
    B: Library, setup: Function, step: Function, field: Function = lambda state: state
) -> Program:
    """A program from `setup() -> (state, constants)` and `step(state, *constants) -> state`.

    If the first state is None, each step starts afresh and is given None, so that jit traces once.
    """
    state, constants = B.setup(setup)()
    stateless, step = state is None, B.jit(step)
    return state, lambda state: step(None if stateless else state, *constants), field


def open_grid(B: Library, *vectors: Array) -> list[Array]:
    """Host vectors on the device, shaped to broadcast against each other."""
    return [B.array(v) for v in np.ix_(*vectors)]


def indices(B: Library, *shape: int) -> list[Array]:
    return open_grid(B, *[np.arange(n, dtype=np.float64) for n in shape])


def formula(B: Library, shape: tuple[int, ...], name: str, f: Function) -> Array:
    """An array of the type `name` from a formula of its indices, made on the device."""
    make = B.setup(lambda *at: B.cast(f(*at) + B.zeros(shape, "float32"), name))
    return make(*indices(B, *shape))


def ramp(B: Library, n: int) -> Array:
    return B.cast(B.arange(n), "float64")


def scramble(i: Array) -> Array:
    """Turns whole numbers into noise in [-1, 1), by a formula that is exact in f64."""
    m = i % 8191.0
    return m * m * 3571.0 % 8191.0 / 4095.5 - 1.0


def modes(n: int) -> Array:
    return np.round(np.fft.fftfreq(n, 1 / n))


def rmodes(n: int) -> Array:
    return np.arange(n // 2 + 1, dtype=np.float64)


def hashed(B: Library, shape: tuple[int, ...], salt: int) -> Array:
    """A hash of the flat index, in 0..46337, exact in 32-bit integers."""
    P = 46337
    i = B.arange(math.prod(shape)).reshape(shape)
    a, b = i % P, i // P
    h = ((a * a + salt * 1009) % P + b * 7919 + a) % P
    h = (h * h + a) % P
    return ((h * h + b) % P * 31 + h) % P


def noise(B: Library, shape: tuple[int, ...], salt: int) -> Array:
    return B.f32(hashed(B, shape, salt)) * (1 / 46337) - 0.5


def cis(B: Library, phase: Array) -> Array:
    return B.complex(B.xp.cos(phase), B.xp.sin(phase))


def norm_sqr(z: Array) -> Array:
    return abs(z) ** 2
