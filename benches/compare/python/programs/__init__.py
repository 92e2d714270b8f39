"""Times the twins of the programs. A key is a name, the steps in a run, and the sizes.

The arguments of transforms are positional, as PyTorch names them differently.
"""

import time
from collections.abc import Callable

from data import fingerprint
from libraries import Library

from . import (
    blind,
    camera,
    equations,
    filter_banks,
    fluids,
    imaging,
    inference,
    lessons,
    mri,
    particles,
    signals,
    spectral,
    stencils,
    vision,
    waves,
)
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
    "pic": particles.pic,
    "nbody": particles.nbody,
    "multislice": waves.multislice,
    "nls": waves.nls,
    "fdtd": waves.fdtd,
    "griffinlim": filter_banks.griffinlim,
    "channelizer": filter_banks.channelizer,
    "mvdr": filter_banks.mvdr,
    "sense": mri.sense,
    "nufft": mri.nufft,
    "shallow": fluids.shallow,
    "burgers2d": fluids.burgers2d,
    "mixing": fluids.mixing,
    "euler": fluids.euler,
    "multigrid": equations.multigrid,
    "cahn": equations.cahn,
    "neurons": equations.neurons,
    "dopri": equations.dopri,
    "tv": vision.tv,
    "warp": vision.warp,
    "flow": vision.flow,
    "matching": vision.matching,
    "nlmeans": vision.nlmeans,
    "gmm": inference.gmm,
    "particles": inference.particles,
    "ising": inference.ising,
    **lessons.PROGRAMS,
    **blind.PROGRAMS,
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
# These keep a record of each step, and so are also told how many steps there will be.
RECORDING = {"fdtd", "particles", "matching", "neurons"}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL = {"vort2d_small", "ks1d", "nls", "burgers2d", "neurons", "dopri", *lessons.SMALL}
SMALL |= blind.SMALL
WARM_UP_STEPS = 2


def measure(
    B: Library, checker: Library, key: str, runs: int, timed: bool
) -> tuple[list[float], float]:
    """The seconds per step in each run, and the checksum after them, as in harness.rs.

    A program that is not `timed` stops after its warm-up, when all of it has been compiled.
    With no runs, the one time is that of the whole warm-up.
    """
    name, *numbers = key.split(":")
    steps, *sizes = map(int, numbers)
    if name in RECORDING:
        sizes.append(WARM_UP_STEPS + runs * steps)
    B.prepare(wide=name in WIDE)
    state, step, field, *constants = (WIDE | NARROW)[name](B, *sizes)
    # Other processes may be waiting for the memory that the set-up has used.
    B.free()
    B.sync((state, *constants))
    start = time.perf_counter()
    for _ in range(WARM_UP_STEPS):
        state = step(state, *constants)
    B.sync(state)
    times = [] if runs else [time.perf_counter() - start]
    looped = B.device_loop(step, steps, state, *constants) if runs and name in SMALL else None
    B.sync(state)
    for _ in range(runs if timed else 0):
        start = time.perf_counter()
        if looped:
            state = looped(state, *constants)
        else:
            for _ in range(steps):
                state = step(state, *constants)
        B.sync(state)
        times.append((time.perf_counter() - start) / steps)
    result = field(state)
    B.sync(result)
    return times, fingerprint(checker.xp, result)
