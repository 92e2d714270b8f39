"""Times CuPy, PyTorch and JAX on the work that main.rs names: peers.py GPU KEY...

Each line of output is a key, a peer, the median seconds per call, and the result's fingerprint.
The last is `end` and whether all went well.
Every piece of work is written once, against the NumPy-like module of each peer.
"""

import math
import os
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# This process is killed when it is done, which would orphan the workers of torch.compile.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
warnings.simplefilter("ignore")

import cupy
import jax
import jax.numpy
import numpy
import torch

jax.config.update("jax_enable_x64", True)
# JAX alone would multiply f32 matrices in TF32, which is other work.
jax.config.update("jax_default_matmul_precision", "highest")

SAMPLES = 7
SAMPLE_SECONDS = 0.01
# A call that takes longer gets three samples.
LONG_SECONDS = 0.3
GPU = int(sys.argv[1])

Call = Callable[[], Any]
# The call to time, and one that gives the result to check.
Work = tuple[Call, Call]


def real(shape: list[int], seed: int, bits: int = 32) -> cupy.ndarray:
    """The values of `real` in data.rs."""
    x = cupy.arange(math.prod(shape), dtype=cupy.uint32)
    x += numpy.uint32(seed * 0x9E3779B9 % 2**32)
    x = (x ^ (x >> 16)) * numpy.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * numpy.uint32(0x846CA68B)
    x = (x ^ (x >> 16)) >> 8
    return (x.astype(f"float{bits}") * 2.0**-24 - 0.5).reshape(shape)


def signal(form: str, shape: list[int], seed: int, bits: int) -> cupy.ndarray:
    x = real(shape, seed, bits)
    return x if form == "real" else x + 1j * real(shape, seed + 50, bits)


def fingerprint(result: Any) -> float:
    if result is None or isinstance(result, float):
        return result or 0.0
    x = cupy.asarray(result) if isinstance(result, numpy.ndarray) else cupy.from_dlpack(result)
    mixed = x.real.astype("float64") + 0.5 * x.imag if x.dtype.kind == "c" else x
    return float((mixed * real(list(x.shape), 99, 64)).sum())


class Peer:
    def __init__(self, name: str, xp: Any, compile: Callable | None = None) -> None:
        self.name, self.xp, self.compiler = name, xp, compile

    def adopt(self, x: cupy.ndarray) -> Any:
        cupy.cuda.Device().synchronize()
        return self.xp.from_dlpack(x)

    def compile(self, function: Callable) -> Callable:
        return self.compiler(function) if self.compiler else function

    def work(self, function: Callable, *inputs: cupy.ndarray) -> Work:
        compiled, args = self.compile(function), [self.adopt(x) for x in inputs]
        return (lambda: compiled(*args)), (lambda: compiled(*args))

    def wait(self, result: Any) -> None:
        if self.xp is jax.numpy:
            jax.block_until_ready(result)
        else:
            cupy.cuda.Device().synchronize()

    def loop(self, call: Call, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        self.wait(call())
        return time.perf_counter() - start

    def measure(self, call: Call) -> float:
        self.loop(call, 1)
        calls = 1
        while (seconds := self.loop(call, calls)) < SAMPLE_SECONDS * 0.7:
            calls *= 2
        more = 2 if seconds > LONG_SECONDS else SAMPLES - 1
        return statistics.median([seconds, *(self.loop(call, calls) for _ in range(more))]) / calls


def compile_torch(function: Callable) -> Callable:
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def allocate(peer: Peer) -> Work | None:
    if peer.compiler:
        return None
    where = {"device": "cuda"} if peer.xp is torch else {}
    return (lambda: peer.xp.empty(1 << 20, dtype=peer.xp.uint8, **where)), (lambda: None)


def add_one(peer: Peer) -> Work:
    return peer.work(lambda x: x + 1, real([1024], 1))


def small_fft(peer: Peer, form: str) -> Work:
    return peer.work(lambda x: peer.xp.fft.fft2(x), signal(form, [256, 256], 1, 64))


def threaded_fft(peer: Peer, form: str) -> Work | None:
    """Eight threads with a stream each. JAX has no streams, and torch.compile only adds overhead."""
    if peer.compiler:
        return None
    call, check = small_fft(peer, form)
    on_torch = peer.xp is torch
    streams = [torch.cuda.Stream() if on_torch else cupy.cuda.Stream(non_blocking=True) for _ in range(8)]

    def worker(stream: Any) -> None:
        cupy.cuda.Device(GPU).use()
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


def fused(peer: Peer) -> Work:
    inputs = [real([1 << 27], seed) for seed in (1, 2, 3)]
    return peer.work(lambda a, b, c: a * b + peer.xp.sin(c) * 2 - a, *inputs)


def distance(peer: Peer) -> Work:
    return peer.work(lambda a, b: ((a - b) ** 2).sum(), real([1 << 27], 1), real([1 << 27], 2))


def axis_sum(peer: Peer, rows: str, axis: str) -> Work:
    along = int(axis)
    return peer.work(lambda a: a.sum(along), real([int(rows), (1 << 27) // int(rows)], 1))


def transpose(peer: Peer) -> Work:
    def copy(a: Any) -> Any:
        return a.T.contiguous() if peer.xp is torch else a.T.copy()

    return peer.work(copy, real([8192, 16384], 1))


def large_fft(peer: Peer) -> Work:
    return peer.work(lambda x: peer.xp.fft.fftn(x), signal("complex", [512] * 3, 1, 32))


def matmul(peer: Peer) -> Work:
    return peer.work(lambda a, b: a @ b, real([4096] * 2, 1), real([4096] * 2, 2))


def row_filter(peer: Peer, form: str, bits: str, length: str) -> Work:
    fft, n, width = peer.xp.fft, int(length), int(bits)
    rows = (1 << 30) // (width // 4) // n
    if form == "real":
        inputs = signal(form, [2 * rows, n], 1, width), cupy.fft.rfft(real([n], 2, width))
        return peer.work(lambda x, k: fft.irfft(fft.rfft(x) * k, n), *inputs)
    inputs = signal(form, [rows, n], 1, width), signal(form, [n], 2, width)
    return peer.work(lambda x, k: fft.ifft(fft.fft(x) * k), *inputs)


def vortex(peer: Peer, size: str) -> Work:
    """One Runge-Kutta step of the `taylor_green` example, with the wavenumbers' arrays made once."""
    xp, n, viscosity, dt = peer.xp, int(size), 1 / 1600, 0.01
    space = {"dim" if xp is torch else "axes": (1, 2, 3)}

    def cross(a: Any, b: Any) -> Any:
        return xp.stack([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]])

    def fields(u: Any, k: Any) -> list[Any]:
        return [xp.fft.irfftn(f, (n, n, n), **space) for f in (u, 1j * cross(k, u))]

    def step(u: Any, k: Any, kept: Any, k_over_k2: Any, friction: Any) -> Any:
        def rate(u: Any) -> Any:
            product = xp.fft.rfftn(cross(*fields(u, k)), **space) * kept
            return product - k * (k_over_k2 * product).sum(0) - friction * u

        a = rate(u)
        b = rate(u + dt / 2 * a)
        c = rate(u + dt / 2 * b)
        return u + dt / 6 * (a + 2 * (b + c) + rate(u + dt * c))

    x, y, z = cupy.meshgrid(*[cupy.arange(n) * (2 * math.pi / n)] * 3, indexing="ij")
    sin, cos = cupy.sin, cupy.cos
    velocity = cupy.stack([sin(x) * cos(y) * cos(z), -cos(x) * sin(y) * cos(z), 0 * x])
    full, half = cupy.fft.fftfreq(n, 1 / n).round(), cupy.fft.rfftfreq(n, 1 / n).round()
    k = cupy.stack(cupy.meshgrid(full, full, half, indexing="ij"))
    k2, kept = (k * k).sum(0), (abs(k) < 2 / 3 * (n // 2 + 1)).all(0)
    u = cupy.ascontiguousarray(cupy.fft.rfftn(velocity, axes=(1, 2, 3)))
    call, _ = peer.work(step, u, k, kept, k / cupy.maximum(k2, 1), viscosity * k2)
    return call, lambda: xp.concatenate(fields(call(), peer.adopt(k)))


def nas_ft(peer: Peer) -> Work:
    """One step of the `nas_ft` example. The decay is made once, as in NASA's own code."""
    n, multiplier, modulus = 512, 5**13, 1 << 46

    def jumps(stride: int) -> cupy.ndarray:
        return cupy.array([pow(multiplier, 2 * stride * i, modulus) for i in range(n)], "uint64")

    first = jumps(n * n)[:, None, None] * jumps(n)[:, None] * jumps(1)
    first *= numpy.uint64(314159265 * multiplier)
    re, im = [(x & numpy.uint64(modulus - 1)) / modulus for x in (first, first * multiplier)]
    k2 = cupy.fft.fftfreq(n, 1 / n) ** 2
    decay = cupy.exp(-4e-6 * math.pi**2 * (k2[:, None, None] + k2[:, None] + k2))
    j = cupy.arange(1, 1025)

    def step(u: Any, decay: Any, z: Any, y: Any, x: Any) -> tuple[Any, Any]:
        u = u * decay
        return u, peer.xp.fft.ifftn(u)[z, y, x].sum()

    call, _ = peer.work(step, cupy.fft.fftn(re + 1j * im), decay, 5 * j % n, 3 * j % n, j % n)

    def checksum() -> float:
        total = call()[1].item()
        return total.real + 0.5 * total.imag

    return checksum, checksum


def upload(peer: Peer) -> Work | None:
    values = real([64 << 20], 1).get()
    call = {
        "CuPy": lambda: cupy.asarray(values),
        "PyTorch": lambda: torch.from_numpy(values).cuda(),
        "jax.jit": lambda: jax.device_put(values, jax.devices()[GPU]),
    }.get(peer.name)
    return call and (call, call)


def download(peer: Peer) -> Work | None:
    x = peer.adopt(real([64 << 20], 1))
    call = {
        "CuPy": lambda: x.get(),
        "PyTorch": lambda: x.cpu().numpy(),
        # JAX keeps an array's host copy, so each call needs a new array; that takes 0.2 ms.
        "jax.jit": lambda: numpy.asarray(x + 0),
    }.get(peer.name)
    return call and (call, call)


WORK: dict[str, Callable[..., Work | None]] = {
    "allocate": allocate,
    "add_one": add_one,
    "small_fft": small_fft,
    "threaded_fft": threaded_fft,
    "fused": fused,
    "distance": distance,
    "sum": axis_sum,
    "transpose": transpose,
    "large_fft": large_fft,
    "matmul": matmul,
    "filter": row_filter,
    "vortex": vortex,
    "nas_ft": nas_ft,
    "upload": upload,
    "download": download,
}


def measurements(key: str) -> Iterator[str]:
    name, *args = key.split(":")
    for peer in [
        Peer("CuPy", cupy),
        Peer("PyTorch", torch),
        Peer("torch.compile", torch, compile_torch),
        Peer("jax.jit", jax.numpy, jax.jit),
    ]:
        work = WORK[name](peer, *args)
        if work:
            result = work[1]()
            peer.wait(result)
            check = fingerprint(result)
            del result
            yield f"{key}\t{peer.name}\t{peer.measure(work[0])}\t{check}"
        del work
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()


def main() -> None:
    cupy.cuda.Device(GPU).use()
    torch.cuda.set_device(GPU)
    driver = cupy.cuda.runtime.driverGetVersion()
    versions = f"CuPy {cupy.__version__}, PyTorch {torch.__version__}, JAX {jax.__version__}"
    print(f"{versions}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}")
    failed = False
    for key in sys.argv[2:]:
        start = time.perf_counter()
        try:
            for line in measurements(key):
                print(line, flush=True)
        except Exception as error:
            print(f"{key} failed: {error!r}", file=sys.stderr)
            failed = True
        print(f"measured peers on {key} in {time.perf_counter() - start:.1f} s", file=sys.stderr)
    print("end", "failed" if failed else "ok", sep="\t", flush=True)


if __name__ == "__main__":
    main()
