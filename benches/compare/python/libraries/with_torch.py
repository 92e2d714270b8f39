"""PyTorch, eager and compiled."""

from typing import Any

import numpy as np

from .base import Array, Function, Library, median_network


class Torch(Library):
    name = "PyTorch"

    def __init__(self, gpu: int | None) -> None:
        import torch

        self.xp, self.fft, self.sfft, self.F = torch, torch.fft, None, torch.nn.functional
        self.device = "cpu" if gpu is None else "cuda"
        if gpu is not None:
            torch.cuda.set_device(gpu)
        self.version = f"PyTorch {torch.__version__}"

    def prepare(self, wide: bool) -> None:
        self.xp.set_grad_enabled(False)
        # Convolutions in TF32 would be other work.
        self.xp.backends.cudnn.allow_tf32 = False

    def sync(self, state: Any) -> None:
        if self.device == "cuda":
            self.xp.cuda.synchronize()

    def free(self) -> None:
        self.xp.cuda.empty_cache()

    def array(self, host: Array) -> Array:
        return self.xp.from_numpy(np.array(host, order="C")).to(self.device)

    def zeros(self, n: int, name: str) -> Array:
        return self.xp.zeros(n, dtype=getattr(self.xp, name), device=self.device)

    def arange(self, n: int) -> Array:
        return self.xp.arange(n, dtype=self.xp.int32, device=self.device)

    def cast(self, x: Array, name: str) -> Array:
        return x.to(getattr(self.xp, name), copy=True)

    def f32(self, x: Array) -> Array:
        return x.float()

    def index(self, x: Array) -> Array:
        return x.long()

    def u16(self, x: Array) -> Array:
        """Few operations take torch.uint16."""
        return x.int()

    def complex(self, re: Array, im: Array) -> Array:
        return self.xp.complex(re, im)

    def rng(self, seed: int) -> Any:
        return self.xp.Generator(device=self.device).manual_seed(seed)

    def normal(self, rng: Any, n: int) -> tuple[Any, Array]:
        return rng, self.xp.randn(n, generator=rng, device=self.device)

    def add_at(self, x: Array, i: Array, value: Array) -> Array:
        return x.index_add_(0, i, value)

    def scatter(self, n: int, rows: Array, cols: Array, v: Array) -> Array:
        t, flat = self.xp, rows * n + cols
        out = t.zeros(n * n, dtype=v.dtype, device=v.device)
        v = v.expand(flat.shape).reshape(-1)
        into, v = (t.view_as_real(out), t.view_as_real(v)) if v.is_complex() else (out, v)
        into.index_add_(0, flat.reshape(-1), v)
        return out.reshape(n, n)

    def histogram(self, x: Array) -> Array:
        return self.xp.bincount(x.reshape(-1), minlength=65536)

    def flatnonzero(self, mask: Array) -> Array:
        return mask.reshape(-1).nonzero()[:, 0]

    def pad(self, x: Array) -> Array:
        return self.xp.nn.functional.pad(x, (1, 1) * x.ndim)

    def median0(self, x: Array) -> Array:
        return x.median(dim=0).values

    def median3(self, x: Array) -> Array:
        x = self.xp.cat([x[:, :1], x, x[:, -1:]], 1)
        return median_network(self.xp, self.xp.cat([x[:, :, :1], x, x[:, :, -1:]], 2))

    def correlate1d(self, x: Array, w: Array, axis: int) -> Array:
        r = w.shape[0] // 2
        pad, shape = ((0, 0, r, r), (1, 1, -1, 1)) if axis == 1 else ((r, r, 0, 0), (1, 1, 1, -1))
        padded = self.F.pad(x.float().contiguous()[:, None], pad, mode="replicate")
        return self.F.conv2d(padded, w.reshape(shape))[:, 0]

    def frames(self, x: Array, size: int, hop: int) -> Array:
        return x.unfold(0, size, hop)


class CompiledTorch(Torch):
    name = "torch.compile"
    compiles = True

    def jit(self, f: Function, donate: tuple[int, ...] = ()) -> Function:
        self.xp.compiler.reset()
        return self.xp.compile(f, dynamic=False)
