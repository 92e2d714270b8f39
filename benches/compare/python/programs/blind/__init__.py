"""The twins of programs/blind."""

from collections.abc import Callable

from ..common import Program
from . import earth, populations, quantum, telecom

PROGRAMS: dict[str, Callable[..., Program]] = {
    "spherical_harmonics": earth.spherical_harmonics,
    "stolt_migration": earth.stolt_migration,
    "longwave": earth.longwave,
    "plane_wave_bands": quantum.plane_wave_bands,
    "qaoa": quantum.qaoa,
    "ldpc": telecom.ldpc,
    "wavelet_shrinkage": telecom.wavelet_shrinkage,
    "diffusion_tensors": populations.diffusion_tensors,
    "quantile_normalise": populations.quantile_normalise,
    "echo_canceller": telecom.echo_canceller,
    "value_iteration": populations.value_iteration,
    "epidemic": populations.epidemic,
}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL: set[str] = {"echo_canceller", "value_iteration", "epidemic"}
