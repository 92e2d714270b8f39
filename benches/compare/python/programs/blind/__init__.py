"""The twins of programs/blind."""

from collections.abc import Callable

from ..common import Program
from . import astronomy, biology, continua, decisions

PROGRAMS: dict[str, Callable[..., Program]] = {
    "pulsar_search": astronomy.pulsar_search,
    "inspiral": astronomy.inspiral,
    "phase_locking": biology.phase_locking,
    "adapter_alignment": biology.adapter_alignment,
    "spot_fit": biology.spot_fit,
    "docking": biology.docking,
    "water_waves": continua.water_waves,
    "spectral_elements": continua.spectral_elements,
    "boosted_trees": decisions.boosted_trees,
    "laser_cavity": continua.laser_cavity,
    "predictive_control": decisions.predictive_control,
    "attitude_filter": decisions.attitude_filter,
}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL: set[str] = {"laser_cavity", "predictive_control", "attitude_filter"}
