"""The twins of programs/lessons."""

from collections.abc import Callable

from ..common import Program
from . import data, earth, fields, populations, quantum, small, telecom

PROGRAMS: dict[str, Callable[..., Program]] = {
    "micromagnetics": fields.micromagnetics,
    "homogenisation": fields.homogenisation,
    "staggered_quarks": fields.staggered_quarks,
    "finite_elements": fields.finite_elements,
    "retina_scan": data.retina_scan,
    "sinkhorn": data.sinkhorn,
    "unmixing": data.unmixing,
    "runoff": data.runoff,
    "forecast_scores": data.forecast_scores,
    "liquid_structure": small.liquid_structure,
    "power_grid": small.power_grid,
    "glacier": small.glacier,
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
SMALL: set[str] = {
    "liquid_structure",
    "power_grid",
    "glacier",
    "echo_canceller",
    "value_iteration",
    "epidemic",
}
