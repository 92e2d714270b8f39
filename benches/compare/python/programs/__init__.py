"""Times the twins of the programs. A key is a name, the steps in a run, and the sizes.

The arguments of transforms are positional, as PyTorch names them differently.
"""

import gc
import time
from collections.abc import Callable

from data import fingerprint
from libraries import Library

from . import camera, imaging, particles, signals, spectral, stencils
from .common import Program

# The programs that use types of 64 bits, at least to set up. JAX has to be told so.
WIDE: dict[str, Callable[..., Program]] = {
    "wave3d": lambda B, n: stencils.wave(B, n, False),
    "wave3d_roll": lambda B, n: stencils.wave(B, n, True),
    "heat2d": stencils.heat2d,
    "cg": stencils.cg,
    "lbm": stencils.lbm,
    "pm": particles.pm,
    "pk": particles.pk,
    "mc": particles.mc,
    "gpe2d": lambda B, n: spectral.gpe(B, n, 2, "float32", "complex64"),
    "gpe3d": lambda B, n: spectral.gpe(B, n, 3, "float64", "complex128"),
    "vort2d": spectral.vort,
    "vort2d_small": spectral.vort,
    "ks1d": spectral.ks1d,
    "dct": spectral.dct,
}
NARROW: dict[str, Callable[..., Program]] = {
    "radar": signals.radar,
    "welch": lambda B, n: signals.welch(B, n, False),
    "welch_median": lambda B, n: signals.welch(B, n, True),
    "ptycho": imaging.ptycho,
    "lucy3d": lambda B, *shape: imaging.lucy3d(B, shape),
    "piv": imaging.phasecorr,
    "phasecorr": imaging.phasecorr,
    "fbp": imaging.fbp,
    "wiener256": imaging.wiener,
    "wiener1024": imaging.wiener,
    "median3": camera.median3,
    "gauss": camera.gauss,
    "histnorm": camera.histnorm,
}


def measure(B: Library, checker: Library, key: str, runs: int) -> tuple[list[float], float]:
    """The seconds per step in each run, and the checksum after them, as in harness.rs."""
    name, *numbers = key.split(":")
    steps, *sizes = map(int, numbers)
    B.prepare(wide=name in WIDE)
    gc.collect()
    state, step, field = (WIDE | NARROW)[name](B, *sizes)
    for _ in range(2):
        state = step(state)
    B.sync(state)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        for _ in range(steps):
            state = step(state)
        B.sync(state)
        times.append((time.perf_counter() - start) / steps)
    result = field(state)
    B.sync(result)
    return times, fingerprint(checker.xp, result)
