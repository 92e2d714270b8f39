"""The twins of programs/lessons/fields.rs."""

import math

from libraries import Library

from ..common import TAU, Program, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def signed(i, n: int):
    """The signed offset, or frequency, of index `i` on a periodic axis of length `n`."""
    return (i + n // 2) % n - n // 2


def dense(B: Library, x):
    """`x` in row-major order, in memory of its own if it was a strided view."""
    if B.name in TORCH:
        return x.contiguous()
    return x if B.name == "jax.jit" else B.xp.ascontiguousarray(x)


def linear_map(B: Library, rule):
    """Applies `rule`, which is linear with real coefficients, to a stack of spectra.

    torch.compile fuses no complex arithmetic, so it gets the parts along a last axis.
    """
    xp = B.xp
    if B.name != "torch.compile":
        return lambda spectra, *coefficients: xp.stack(rule(spectra, *coefficients))

    def apply(spectra, *coefficients):
        parts = rule(xp.view_as_real(spectra), *[c[..., None] for c in coefficients])
        return xp.view_as_complex(xp.stack(parts).contiguous())

    return apply


def micromagnetics(B: Library, n: int) -> Program:
    xp, layers = B.xp, 8
    padded, axes = (2 * layers, 2 * n, 2 * n), (1, 2, 3)

    def spectrum(p, q):
        def dipole(z, y, x):
            r = [signed(x, 2 * n), signed(y, 2 * n), signed(z, 2 * layers)]
            r2 = r[0] ** 2 + r[1] ** 2 + r[2] ** 2 + 0.4
            return (r2 * float(p == q) - r[p] * r[q] * 3.0) / (r2**2.5 * (4.0 * math.pi))

        return dense(B, B.fft.rfftn(formula(B, padded, "float32", dipole)).real)

    tensor = [spectrum(p, q) for p, q in [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)]]

    def unit(m):
        return m / xp.sqrt(m[0] * m[0] + m[1] * m[1] + m[2] * m[2])

    def cross(a, b):
        if B.name == "PyTorch":
            return xp.linalg.cross(a, b, dim=0)
        return xp.stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])

    def rows(s, xx, xy, xz, yy, yz, zz):
        x, y, z = s[0], s[1], s[2]
        lines = [(xx, xy, xz), (xy, yy, yz), (xz, yz, zz)]
        if B.name == "PyTorch":
            return [(x * a).addcmul_(y, b).addcmul_(z, c) for a, b, c in lines]
        return [x * a + y * b + z * c for a, b, c in lines]

    multiply = linear_map(B, rows)

    def laplacian(m):
        if B.name in TORCH:
            p = B.F.pad(m[None], (1, 1, 1, 1, 1, 1), mode="replicate")[0]
        else:
            p = xp.pad(m, ((0, 0), (1, 1), (1, 1), (1, 1)), mode="edge")
        along_z = p[:, 2:, 1:-1, 1:-1] + p[:, :-2, 1:-1, 1:-1]
        along_y = p[:, 1:-1, 2:, 1:-1] + p[:, 1:-1, :-2, 1:-1]
        along_x = p[:, 1:-1, 1:-1, 2:] + p[:, 1:-1, 1:-1, :-2]
        return along_z + along_y + along_x - 6.0 * m

    def step(m, xx, xy, xz, yy, yz, zz):
        spectra = multiply(B.fft.rfftn(m, padded, axes), xx, xy, xz, yy, yz, zz)
        stray = B.fft.irfftn(spectra, padded, axes)[:, :layers, :n, :n]
        torque = cross(m, laplacian(m) - stray)
        return unit(m - (torque + cross(m, torque) * 0.5) * 0.02)

    def start(c, z, y, x):
        return xp.sin(x * 0.05 + y * 0.03 + z * 0.1 + c * 2.0) * 0.4 + 1.0 - c * 0.5

    return unit(formula(B, (3, layers, n, n), "float32", start)), B.jit(step, (0,)), lambda m: m, *tensor


def homogenisation(B: Library, n: int) -> Program:
    xp, k = B.xp, TAU / n
    lambda0, mu0 = 4.5, 3.0

    def stiffness(i, j):
        pattern = xp.sin(i * (5.0 * k)) * xp.cos(j * (7.0 * k)) + xp.sin((i + j * 2.0) * (3.0 * k)) * 0.5
        return xp.tanh(pattern * 8.0) * 2.0 + 3.0

    def length(i, j):
        return xp.clip(xp.sqrt(signed(i, n) ** 2 + j**2), 1.0, None)

    mu = formula(B, (n, n), "float64", stiffness)
    nx = formula(B, (n, n // 2 + 1), "float64", lambda i, j: signed(i, n) / length(i, j))
    ny = formula(B, (n, n // 2 + 1), "float64", lambda i, j: j / length(i, j))
    strain = xp.stack([mu * 0.0 + mean for mean in (0.01, -0.003, 0.005)])

    def rule(s, nx, ny):
        tx, ty = s[0] * nx + s[2] * ny, s[2] * nx + s[1] * ny
        normal = (tx * nx + ty * ny) * ((lambda0 + mu0) / (lambda0 + 2.0 * mu0))
        ux, uy = (tx - normal * nx) * (1.0 / mu0), (ty - normal * ny) * (1.0 / mu0)
        return [ux * nx, uy * ny, (ux * ny + uy * nx) * 0.5]

    green = linear_map(B, rule)
    compiled = B.name in ("torch.compile", "jax.jit")

    def step(e, lame, shear, nx, ny):
        pressure = (e[0] + e[1]) * lame
        if compiled:
            stress = xp.stack([pressure + e[0] * shear, pressure + e[1] * shear, e[2] * shear])
        else:
            stress = e * shear
            stress[:2] += pressure
        return e - B.fft.irfftn(green(B.fft.rfftn(stress, (n, n), (1, 2)), nx, ny), (n, n), (1, 2))

    return strain, B.jit(step, (0,)), lambda e: e, mu * mu * 0.25 + 1.0, mu * 2.0, nx, ny


def staggered_quarks(B: Library, n: int) -> Program:
    xp, lattice = B.xp, (3 * n // 2, n, n, n)

    def link(direction):
        def element(p, q, t, z, y, x):
            seed = (((t * n + z) * n + y) * n + x) * 24.0 + 6.0 * direction
            phase = (scramble(seed + p) + scramble(seed + q + 3.0)) * math.pi + p * q * (TAU / 3.0)
            return xp.exp(phase * 1j) * (1.0 / math.sqrt(3.0))

        return formula(B, (3, 3, *lattice), "complex64", element)

    def wave(c, t, z, y, x):
        return xp.exp((c + t * 0.1 + z * 0.2 + y * 0.3 + x * 0.4) * 1j)

    links = [link(direction) for direction in range(4)]
    psi, source = (formula(B, (3, *lattice), "complex64", wave) for _ in range(2))

    def field(psi):
        return xp.stack([psi.real, psi.imag])

    if B.name == "torch.compile":
        # It fuses no complex arithmetic, so the parts are planes along a first axis.
        def step_planes(psi, source, *links):
            re, im = source[0] * 0.05 + psi[0] * 0.95, source[1] * 0.05 + psi[1] * 0.95
            for d, u in enumerate(links):
                ahead, behind, v = xp.roll(psi, -1, d + 2), xp.roll(psi, 1, d + 2), xp.roll(u, 1, d + 3)
                for c in range(3):
                    ur, ui, vr, vi = u[0, :, c], u[1, :, c], v[0, c], v[1, c]
                    ar, ai, br, bi = ahead[0, c], ahead[1, c], behind[0, c], behind[1, c]
                    re = re - (ur * ar - ui * ai - vr * br - vi * bi) * 0.025
                    im = im - (ur * ai + ui * ar - vr * bi + vi * br) * 0.025
            return xp.stack([re, im])

        return field(psi), B.jit(step_planes), lambda psi: psi, field(source), *[field(u) for u in links]

    if B.name == "jax.jit":

        def step_fused(psi, source, *links):
            hops = 0.0
            for d, u in enumerate(links):
                ahead = xp.roll(psi, -1, d + 1)
                forward = sum(u[:, c] * ahead[c] for c in range(3))
                backward = sum(xp.conj(u[c]) * psi[c] for c in range(3))
                hops = hops + forward - xp.roll(backward, 1, d + 1)
            return psi * 0.95 + source * 0.05 - hops * 0.025

        return psi, B.jit(step_fused), field, source, *links

    # The eager libraries keep both hops' matrices, scaled and shifted, as columns, and add in place.
    columns = [dense(B, xp.swapaxes(u, 0, 1) * -0.025) for u in links]
    columns += [xp.roll((u.real - u.imag * 1j) * 0.025, 1, d + 2) for d, u in enumerate(links)]

    def step(psi, source, *columns):
        out = psi * 0.95
        out += source
        for hop, u in enumerate(columns):
            neighbour = xp.roll(psi, -1 if hop < 4 else 1, hop % 4 + 1)
            for c in range(3):
                if B.name == "PyTorch":
                    out.addcmul_(u[c], neighbour[c])
                else:
                    out += u[c] * neighbour[c]
        return out

    return psi, step, field, source * 0.05, *columns


def finite_elements(B: Library, n: int) -> Program:
    # Components come first and are written out, as batched 2 x 2 products are slow in all of these libraries.
    xp, nodes, dt = B.xp, (n + 1) ** 2, 0.1

    def corner(a, e):
        cell, upper = xp.floor(e * 0.5), e % 2.0
        first = cell + xp.floor((cell + 0.5) / n)
        return first + upper * (n + 2.0) + (upper * -2.0 + 1.0) * (a + xp.floor(a * 0.5) * (n - 1.0))

    def place(d, k):
        row = xp.floor((k + 0.5) / (n + 1.0))
        column = k - row * (n + 1.0)
        return column + d * (row - column) + scramble(k * 2.0 + d) * 0.15

    corners = B.index(formula(B, (3, 2 * n * n), "float64", corner))
    rest = formula(B, (2, nodes), "float64", place)
    ex, ey = (xp.roll(x[corners], -1, 0) - xp.roll(x[corners], -2, 0) for x in (rest[0], rest[1]))
    twice = ex[0] * ey[1] - ey[0] * ex[1]
    velocity = (xp.sin(rest[1] * 0.2) * 0.05, xp.sin(rest[0] * 0.2) * 0.05)
    state = (B.zeros((nodes,), "float64"), B.zeros((nodes,), "float64"), *velocity)

    def at_corners(u, corners):
        if B.name == "PyTorch":
            return u.index_select(0, corners.view(-1)).view(3, -1)
        return u.at[corners].get(mode="promise_in_bounds") if B.name == "jax.jit" else u[corners]

    def kick(v, corners, impulse):
        if B.name in TORCH:
            return (v * 0.99).index_add_(0, corners.reshape(-1), impulse.reshape(-1))
        return B.add_at(v * 0.99, corners.reshape(-1), impulse.reshape(-1))

    def contract(a, g):
        return (a * g).sum(0) if B.name == "PyTorch" else a[0] * g[0] + a[1] * g[1] + a[2] * g[2]

    def step(state, corners, gx, gy, weight):
        ux, uy, vx, vy = state
        x, y = at_corners(ux, corners), at_corners(uy, corners)
        fxx, fxy, fyx, fyy = contract(x, gx) + 1.0, contract(x, gy), contract(y, gx), contract(y, gy) + 1.0
        # Twice the strain.
        exx, eyy = fxx * fxx + fyx * fyx - 1.0, fxy * fxy + fyy * fyy - 1.0
        half = (exx + eyy) * 0.5
        sxx, syy, sxy = (exx + half) * weight, (eyy + half) * weight, (fxx * fxy + fyx * fyy) * weight
        vx = kick(vx, corners, (fxx * sxx + fxy * sxy) * gx + (fxx * sxy + fxy * syy) * gy)
        vy = kick(vy, corners, (fyx * sxx + fyy * sxy) * gx + (fyx * sxy + fyy * syy) * gy)
        return ux + vx * dt, uy + vy * dt, vx, vy

    def field(state):
        return xp.stack([state[0], state[1]], 1)

    return state, B.jit(step, (0,)), field, corners, ey / twice, -ex / twice, twice * (-0.5 * dt)
