"""Times single operations. A key is a name in `WORK` and its arguments, joined by colons."""

import time
from collections.abc import Callable

import cupy
import jax

from data import fingerprint
from libraries import Library

from . import calls, images, linalg, solvers, sorting, streaming
from .common import Call, Work

jax.config.update("jax_enable_x64", True)

# Each run is a loop about this long, or one call, as in timing.rs.
RUN_SECONDS = 0.01
# A call that takes longer gets at most three runs.
LONG_SECONDS = 0.3

WORK: dict[str, Callable[..., Work | None]] = {
    "allocate": calls.allocate,
    "add_one": calls.add_one,
    "small_fft": calls.small_fft,
    "threaded_fft": calls.threaded_fft,
    "fused": calls.fused,
    "distance": calls.distance,
    "sum": calls.axis_sum,
    "transpose": calls.transpose,
    "large_fft": calls.large_fft,
    "matmul": calls.matmul,
    "filter": calls.row_filter,
    "image": images.twin,
    "convolution": calls.convolution,
    "sorting": sorting.twin,
    "linalg": linalg.twin,
    "vortex": solvers.vortex,
    "nas_ft": solvers.nas_ft,
    "streaming": streaming.twin,
    "upload": calls.upload,
    "download": calls.download,
}


def loop(peer: Library, call: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count - 1):
        call()
    peer.sync(call())
    return time.perf_counter() - start


def measure(
    peer: Library, _checker: Library, key: str, runs: int, _timed: bool
) -> tuple[list[float], float] | None:
    """The seconds per call in each run, and the checksum, unless the peer has no such work."""
    name, *args = key.split(":")
    work = WORK[name](peer, *args)
    if not work:
        return None
    call, check = work
    result = check()
    peer.sync(result)
    checksum = fingerprint(cupy, result)
    del result

    loop(peer, call, 1)
    count = 1
    while (seconds := loop(peer, call, count)) < RUN_SECONDS * 0.7:
        count *= 2
    more = (min(runs, 3) if seconds > LONG_SECONDS else runs) - 1
    times = [seconds, *(loop(peer, call, count) for _ in range(more))]
    return [seconds / count for seconds in times], checksum
