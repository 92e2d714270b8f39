"""The twins of programs/blind."""

from collections.abc import Callable

from ..common import Program

PROGRAMS: dict[str, Callable[..., Program]] = {}
# These spend their time on launches, so a user of JAX would run their loops on the device.
SMALL: set[str] = set()
