"""PyTorch, eager and compiled."""

from typing import Any

import numpy as np

from .base import BELL, Array, Function, Library, Shape, Widths, median_network


class Torch(Library):
    name = "PyTorch"

    def __init__(self, gpu: int | None) -> None:
        import torch

        self.xp, self.fft, self.sfft, self.F = torch, torch.fft, None, torch.nn.functional
        self.device = "cpu" if gpu is None else "cuda"
        if gpu is not None:
            torch.cuda.set_device(gpu)
        self.special, self.bell = torch.special, self.array(np.float32(BELL))
        self.version = f"PyTorch {torch.__version__}"

    def prepare(self, wide: bool) -> None:
        self.xp.set_grad_enabled(False)
        self.xp.manual_seed(1)
        # Convolutions in TF32 would be other work.
        self.xp.backends.cudnn.allow_tf32 = False

    def sync(self, state: Any) -> None:
        if self.device == "cuda":
            self.xp.cuda.synchronize()

    def free(self) -> None:
        self.xp.cuda.empty_cache()

    def array(self, host: Array) -> Array:
        return self.xp.from_numpy(np.array(host, order="C")).to(self.device)

    def zeros(self, n: int | Shape, name: str) -> Array:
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

    def permute(self, x: Array, order: Shape) -> Array:
        return x.permute(order)

    def double(self, x: Array) -> Array:
        return self.F.interpolate(x[None, None], scale_factor=2)[0, 0]

    def normal(self, t: Any, shape: Shape, name: str) -> Array:
        return self.xp.randn(shape, dtype=getattr(self.xp, name), device=self.device)

    def uniform(self, t: Any, shape: Shape) -> Array:
        return self.xp.rand(shape, device=self.device)

    def softmax(self, x: Array) -> Array:
        return self.xp.softmax(x, -1)

    def std(self, x: Array, axes: Shape) -> Array:
        return x.std(axes, correction=0, keepdim=True)

    def max_and_argmax(self, x: Array) -> tuple[Array, Array]:
        return x.max(0)

    def gridder(self, index: Array, weight: Array, cells: int) -> Any:
        return index.long(), weight

    def degrid(self, plan: Any, grid: Array) -> Array:
        return (grid[:, plan[0]] * plan[1]).sum(-1)

    def regrid(self, plan: Any, data: Array, cells: int) -> Array:
        spread = (data[..., None] * plan[1]).reshape(len(data), -1)
        grid = self.zeros((len(data), cells), "complex64")
        return grid.index_add_(1, plan[0].reshape(-1), spread)

    def sample(self, x: Array, i: Array, j: Array) -> Array:
        at = self.xp.stack([j * (2 / (x.shape[1] - 1)) - 1, i * (2 / (x.shape[0] - 1)) - 1], -1)
        at = at.reshape(1, -1, i.shape[-1], 2)
        out = self.F.grid_sample(x[None, None], at, padding_mode="border", align_corners=True)
        return out.reshape(i.shape)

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

    def pad(self, x: Array, widths: Widths, mode: str = "constant") -> Array:
        """With any mode but `constant`, only the last two axes can be padded."""
        flat = [width for pair in widths[::-1] for width in pair]
        if mode == "constant":
            return self.F.pad(x, flat)
        return self.F.pad(x[None], flat[:4], {"edge": "replicate", "wrap": "circular"}[mode])[0]

    def box(self, x: Array, size: int) -> Array:
        x = self.pad(x, ((size // 2,) * 2,) * 2, "edge")[None, None]
        return self.F.avg_pool2d(self.F.avg_pool2d(x, (size, 1), 1), (1, size), 1)[0, 0]

    def blur(self, x: Array) -> Array:
        x = self.pad(x, ((4, 4), (4, 4)), "edge")[None, None]
        x = self.F.conv2d(x, self.bell.view(1, 1, 9, 1))
        return self.F.conv2d(x, self.bell.view(1, 1, 1, 9))[0, 0]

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
        return x.unfold(-1, size, hop)


class CompiledTorch(Torch):
    name = "torch.compile"
    compiles = True

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        import torch._dynamo

        # What a process has compiled is kept, and one function serves many sizes. Past the usual
        # limit of 8 versions it would silently run eagerly.
        torch._dynamo.config.recompile_limit = 256

    def jit(self, f: Function, donate: tuple[int, ...] = ()) -> Function:
        return self.xp.compile(f, dynamic=False)

    def counter(self) -> Any:
        return self.zeros((1,), "int64")

    def scalar(self, value: float) -> Any:
        return self.xp.full((), value, dtype=self.xp.float64, device=self.device)
