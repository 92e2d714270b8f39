"""Power grids."""

from libraries import Array, Library

from ..common import Program, State, formula, scramble


def power_grid(B: Library, n: int) -> Program:
    xp, dt = B.xp, 0.02

    def admittance(i: Array, j: Array) -> Array:
        return (
            xp.exp(xp.abs(i - j) * (-20.0 / n))
            * (40.0 / n)
            * (scramble((i + 1.0) * (j + 1.0)) * 0.5 + 1.0)
        )

    coupling = formula(B, (n, n), "float32", admittance)
    power = formula(B, (n,), "float32", lambda i: xp.sin(i * 1.7) * 0.5)
    state = (formula(B, (n,), "float32", lambda i: scramble(i) * 0.3), B.zeros((n,), "float32"))

    def step(state: State, coupling: Array, power: Array) -> State:
        angle, speed = state
        sin, cos = xp.sin(angle), xp.cos(angle)
        if B.name == "PyTorch":
            drive = xp.addcmul(power, cos, coupling @ sin).addcmul_(sin, coupling @ cos, value=-1.0)
            speed.mul_(1.0 - 0.5 * dt).add_(drive, alpha=dt)
            return angle.add_(speed, alpha=dt), speed
        if B.name in ("torch.compile", "jax.jit"):
            # As sums, both products fuse with the rest.
            flow = cos * (coupling * sin).sum(1) - sin * (coupling * cos).sum(1)
        else:
            flow = cos * (coupling @ sin) - sin * (coupling @ cos)
        speed = speed * (1.0 - 0.5 * dt) + (flow + power) * dt
        return angle + speed * dt, speed

    return state, B.jit(step), lambda state: state[0], coupling, power
