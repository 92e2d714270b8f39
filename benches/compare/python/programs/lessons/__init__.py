"""The twins of programs/lessons."""

from collections.abc import Callable

from ..common import Program
from . import (
    computing,
    data,
    earth,
    fields,
    inference,
    matter,
    populations,
    quantum,
    sensing,
    small,
    telecom,
)

PROGRAMS: dict[str, Callable[..., Program]] = {
    "homogenisation": fields.homogenisation,
    "staggered_quarks": fields.staggered_quarks,
    "sinkhorn": data.sinkhorn,
    "unmixing": data.unmixing,
    "runoff": data.runoff,
    "power_grid": small.power_grid,
    "spherical_harmonics": earth.spherical_harmonics,
    "longwave": earth.longwave,
    "plane_wave_bands": quantum.plane_wave_bands,
    "qaoa": quantum.qaoa,
    "ldpc": telecom.ldpc,
    "wavelet_shrinkage": telecom.wavelet_shrinkage,
    "epidemic": populations.epidemic,
    "fx_correlator": sensing.fx_correlator,
    "goldstein": sensing.goldstein,
    "census_stereo": sensing.census_stereo,
    "lithography": computing.lithography,
    "ntt_product": computing.ntt_product,
    "embedded_atom": matter.embedded_atom,
    "felsenstein": inference.felsenstein,
    "lindblad": matter.lindblad,
    "coagulation": matter.coagulation,
}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL: set[str] = {
    "power_grid",
    "epidemic",
    "lindblad",
    "coagulation",
}
