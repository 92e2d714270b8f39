"""What NumPy, CuPy, PyTorch and JAX spell differently. The rest is written once, against `xp`.

Each library is imported only if it is used. `gpu` is the GPU's number, or None for the CPU.
"""

from .base import Array, Function, Library, Shape, on_axis, total
from .with_cupy import CuPy
from .with_jax import Jax
from .with_torch import CompiledTorch, Torch

__all__ = ["BY_NAME", "Array", "CuPy", "Function", "Library", "Shape", "on_axis", "total"]

BY_NAME = {kind.name: kind for kind in (Library, CuPy, Torch, CompiledTorch, Jax)}
