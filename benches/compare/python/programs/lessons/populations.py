"""Epidemics."""

from libraries import Array, Library

from ..common import Program, State, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def epidemic(B: Library, districts: int, ages: int) -> Program:
    xp, dt = B.xp, 0.1
    trips = formula(B, (districts, districts), "float64", lambda i, j: 1 / (1 + (i - j) ** 2))
    contacts = formula(
        B, (ages, ages), "float64", lambda i, j: 0.01 + 0.1 * xp.exp(-0.5 * xp.abs(i - j))
    )
    seed = formula(
        B, (districts, ages), "float64", lambda d, a: 1e-3 * (1 + scramble(d * ages + a))
    )

    def seir(y: Array, travel: Array, contacts: Array) -> Array:
        infected = y[0] * (travel @ y[2] @ contacts)
        onset, recovered = 0.25 * y[1], 0.2 * y[2]
        return xp.stack([-infected, infected - onset, onset - recovered, recovered])

    def advance(y: Array, h: Array, k: Array) -> Array:
        return xp.add(y, k, alpha=h) if B.name in TORCH else y + h * k

    def step(y: Array, travel: Array, contacts: Array) -> State:
        k1 = seir(y, travel, contacts)
        k2 = seir(advance(y, dt / 2, k1), travel, contacts)
        k3 = seir(advance(y, dt / 2, k2), travel, contacts)
        k4 = seir(advance(y, dt, k3), travel, contacts)
        return advance(y, dt / 6, advance(k1 + k4, 2, k2 + k3))

    state = xp.stack([1 - 2 * seed, seed, seed, 0 * seed])
    return state, B.jit(step), lambda y: y, trips / trips.sum(1)[:, None], contacts
