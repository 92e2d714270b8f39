"""The twins of programs/stencils.rs."""

from collections.abc import Callable, Iterator

from libraries import Array, Library

from .common import TAU, Program, State, indices

C8 = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


def wave(B: Library, n: int, periodic: bool) -> Program:
    xp, inner = B.xp, (slice(4, n - 4),) * 3

    def start(i: Array, j: Array, k: Array) -> tuple[Array, ...]:
        u = xp.sin(0.3 * i) * xp.sin(0.2 * j + 1) * xp.sin(0.1 * k + 2)
        return (
            B.cast(u, "float32"),
            B.cast(0.99 * u, "float32"),
            B.cast(0.05 + 0.02 * xp.sin(0.01 * (i + j + k)), "float32"),
        )

    u, old, c2 = B.setup(start)(*indices(B, n, n, n))

    def laplacian(at: Callable[[int, int], Array]) -> Array:
        lap = 3 * C8[0] * at(0, 0)
        for d in range(1, 5):
            lap = lap + C8[d] * (at(0, d) + at(0, -d) + at(1, d) + at(1, -d) + at(2, d) + at(2, -d))
        return lap

    def slices(old: Array, u: Array, c2: Array) -> Array:
        def at(axis: int, d: int) -> Array:
            return u[inner[:axis] + (slice(4 + d, n - 4 + d),) + inner[axis + 1 :]]

        return B.set(old, inner, 2 * u[inner] - old[inner] + c2[inner] * laplacian(at))

    def rolls(old: Array, u: Array, c2: Array) -> Array:
        return 2 * u - old + c2 * laplacian(lambda axis, d: xp.roll(u, -d, axis) if d else u)

    step = B.jit(rolls if periodic else slices, (0,))
    return (u, old), lambda s: (step(s[1], s[0], c2), s[0]), lambda s: s[0]


def heat2d(B: Library, n: int) -> Program:
    xp, inner = B.xp, (slice(1, -1),) * 2
    start = B.setup(lambda i, j: B.cast(xp.sin(0.3 * i) * xp.cos(0.2 * j), "float32"))
    at = indices(B, n, n)

    def sweep(new: Array, u: Array) -> tuple[Array, Array]:
        mean = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return B.set(new, inner, mean), abs(mean - u[inner]).max()

    sweep = B.jit(sweep, (0,))

    def step(s: State) -> State:
        new, residual = sweep(s[1], s[0])
        if float(residual) < 1e-12:
            raise RuntimeError("converged too early")
        return new, s[0]

    return (start(*at), start(*at)), step, lambda s: s[0]


def cg(B: Library, n: int) -> Program:
    xp = B.xp

    def dot(a: Array, b: Array) -> Array:
        return xp.vdot(a.reshape(-1), b.reshape(-1))

    def start(i: Array, j: Array, k: Array) -> tuple[Array, ...]:
        b = 1 + xp.sin(0.3 * i + 0.2 * j + 0.1 * k)
        return 0 * b, b, 1 * b, dot(b, b)

    def step(state: State) -> State:
        x, r, p, rr = state
        g = B.pad(p, [(1, 1)] * 3)
        ap = 6 * p - (
            g[:-2, 1:-1, 1:-1]
            + g[2:, 1:-1, 1:-1]
            + g[1:-1, :-2, 1:-1]
            + g[1:-1, 2:, 1:-1]
            + g[1:-1, 1:-1, :-2]
            + g[1:-1, 1:-1, 2:]
        )
        alpha = rr / dot(p, ap)
        x, r = B.axpy(x, alpha, p), B.axpy(r, -alpha, ap)
        new = dot(r, r)
        return x, r, r + (new / rr) * p, new

    x, r, p, rr = B.setup(start)(*indices(B, n, n, n))
    p = p + 0  # Its own buffer, so that JAX may donate both r and p.
    return (x, r, p, rr), B.jit(step, (0,)), lambda s: s[0]


# fmt: off
D2Q9 = ((0, 0, 4 / 9), (1, 0, 1 / 9), (0, 1, 1 / 9), (-1, 0, 1 / 9), (0, -1, 1 / 9),
        (1, 1, 1 / 36), (-1, 1, 1 / 36), (-1, -1, 1 / 36), (1, -1, 1 / 36))
# fmt: on


def lbm(B: Library, n: int) -> Program:
    xp, omega = B.xp, 1.2

    def equilibrium(rho: Array, ux: Array, uy: Array) -> Iterator[Array]:
        base = 1 - 1.5 * (ux * ux + uy * uy)
        for cx, cy, w in D2Q9:
            cu = cx * ux + cy * uy
            yield w * rho * (base + 3 * cu + 4.5 * cu * cu)

    def start(i: Array, j: Array) -> Array:
        x, y = i * (TAU / 32), j * (TAU / 32)
        ux, uy = 0.05 * xp.sin(x) * xp.cos(y) + 0.01, -0.05 * xp.cos(x) * xp.sin(y)
        return xp.stack(list(equilibrium(1.0, B.cast(ux, "float32"), B.cast(uy, "float32"))))

    def moments(f: Array) -> tuple[Array, Array, Array]:
        rho = f.sum(0)
        return (
            rho,
            (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho,
            (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho,
        )

    def step(f: Array) -> Array:
        return xp.stack(
            [
                xp.roll(f[q] + omega * (eq - f[q]), D2Q9[q][:2], (0, 1))
                for q, eq in enumerate(equilibrium(*moments(f)))
            ]
        )

    return B.setup(start)(*indices(B, n, n)), B.jit(step), B.setup(lambda f: moments(f)[1])
