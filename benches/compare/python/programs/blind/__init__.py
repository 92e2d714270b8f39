"""The twins of programs/blind."""

from collections.abc import Callable

from ..common import Program
from . import computing, inference, matter, sensing

PROGRAMS: dict[str, Callable[..., Program]] = {
    "fx_correlator": sensing.fx_correlator,
    "goldstein": sensing.goldstein,
    "census_stereo": sensing.census_stereo,
    "lithography": computing.lithography,
    "ntt_product": computing.ntt_product,
    "embedded_atom": matter.embedded_atom,
    "felsenstein": inference.felsenstein,
    "letkf": inference.letkf,
    "reinsurance": inference.reinsurance,
    "lindblad": matter.lindblad,
    "coagulation": matter.coagulation,
    "cox_lasso": inference.cox_lasso,
}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL: set[str] = {"lindblad", "coagulation", "cox_lasso"}
