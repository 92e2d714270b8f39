"""The twins of programs/lessons."""

from collections.abc import Callable

from ..common import Program
from . import data, fields, small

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
}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL: set[str] = {"liquid_structure", "power_grid", "glacier"}
