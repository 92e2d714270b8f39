"""Radio astronomy, radar interferometry and stereo vision."""

from math import tau

import numpy as np
from libraries import Array, Library, Shape, total

from ..common import Program, State, formula, scramble

TORCH = ("PyTorch", "torch.compile")


def phasor(B: Library, shape: Shape, phase: Array) -> Array:
    """exp(i phase), in single precision."""
    re = formula(B, shape, "float32", lambda *at: B.xp.cos(phase(*at)))
    return B.complex(re, formula(B, shape, "float32", lambda *at: B.xp.sin(phase(*at))))


def fx_correlator(B: Library, inputs: int, frames: int, n: int) -> Program:
    xp, channels = B.xp, n // 2
    volts = formula(
        B,
        (inputs, frames, n),
        "int8",
        lambda a, t, j: xp.floor(scramble((a * frames + t) * n + j) * 64),
    )
    window = formula(B, (n,), "float32", lambda j: (0.5 - 0.5 * xp.cos(j * (tau / n))) / 64)
    delay = phasor(B, (channels, inputs, 1), lambda c, a, _: xp.sin(a) * c * (tau / n))

    def step(visibility: Array, volts: Array, window: Array, delay: Array) -> State:
        spectra = B.permute(B.fft.rfft(volts * window)[..., :channels], (2, 0, 1))
        if B.name == "PyTorch":  # The product is written in the layout that cuBLAS takes.
            x = xp.mul(spectra, delay, out=spectra.new_empty(spectra.shape))
            return visibility.baddbmm_(x, x.mH)
        if B.name == "torch.compile":
            s, d = xp.view_as_real(spectra), xp.view_as_real(delay)
            re = s[..., 0] * d[..., 0] - s[..., 1] * d[..., 1]
            im = s[..., 0] * d[..., 1] + s[..., 1] * d[..., 0]
            x = xp.view_as_complex(xp.stack([re, im], -1))
            return xp.baddbmm(visibility, x, x.mH)
        if B.traced:
            x = spectra * delay
        else:
            x = xp.multiply(spectra, delay, out=xp.empty(spectra.shape, "complex64"))
        visibility += x @ x.conj().transpose(0, 2, 1)
        return visibility

    first = B.zeros((channels, inputs, inputs), "complex64")
    return first, B.jit(step, donate=(0,)), lambda v: v.real + v.imag, volts, window, delay


def goldstein(B: Library, h: int, w: int) -> Program:
    xp, rows, cols = B.xp, h // 16 - 1, w // 16 - 1
    quarters = [(0, 0), (0, 1), (1, 0), (1, 1)]
    fringes = phasor(
        B,
        (h, w),
        lambda i, j: 30 * xp.sin(i * 0.01) * xp.cos(j * 0.013) + 1.5 * scramble(i * w + j),
    )
    alpha = formula(B, (rows, cols), "float32", lambda i, j: 0.6 + 0.3 * xp.sin(i * 0.1 + j * 0.07))
    taper = formula(
        B, (32, 32), "float32", lambda i, j: (16 - abs(i - 15.5)) * (16 - abs(j - 15.5)) / 256
    )

    def cut(z: Array) -> Array:
        if B.name in TORCH:
            return z.unfold(0, 32, 16).unfold(1, 32, 16)
        if B.traced:
            t = z.reshape(rows + 1, 16, cols + 1, 16).transpose(0, 2, 1, 3)
            t = xp.concatenate([t[:-1], t[1:]], 2)
            return xp.concatenate([t[:, :-1], t[:, 1:]], 3)
        a, b = z.strides
        return xp.lib.stride_tricks.as_strided(z, (rows, cols, 32, 32), (16 * a, 16 * b, a, b))

    def response(size: Array, alpha: Array) -> Array:
        """The scale of the mean cancels, so a sum will do."""
        if B.name in ("NumPy", "CuPy"):
            smooth = B.ndi.uniform_filter(size, (1, 1, 3, 3), mode="wrap")
        elif B.name == "PyTorch":
            smooth = B.F.avg_pool2d(B.F.pad(size, (1, 1, 1, 1), "circular"), 3, 1)
        else:
            smooth = size + xp.roll(size, 1, 2) + xp.roll(size, -1, 2)
            smooth = smooth + xp.roll(smooth, 1, 3) + xp.roll(smooth, -1, 3)
        return (smooth / xp.amax(smooth, (2, 3))[..., None, None]) ** alpha[..., None, None]

    def join(patches: Array) -> Array:
        """Adds the patches where they overlap. Any axes after the fourth are kept."""
        rest = tuple(patches.shape[4:])
        t = B.permute(patches, (0, 2, 1, 3, 4)[: patches.ndim])
        parts = [(p, q, t[:, 16 * p : 16 * p + 16, :, 16 * q : 16 * q + 16]) for p, q in quarters]
        if B.compiles:
            none = [(0, 0)] * (1 + len(rest))
            out = total(B.pad(x, [(p, 1 - p), (0, 0), (q, 1 - q), *none]) for p, q, x in parts)
        else:
            out = B.zeros((rows + 1, 16, cols + 1, 16), "complex64")
            for p, q, x in parts:
                B.add_to(out, (slice(p, p + rows), slice(None), slice(q, q + cols)), x)
        return out.reshape(h, w, *rest)

    def step(_: State, fringes: Array, alpha: Array, taper: Array) -> State:
        spectra = B.fft.fft2(cut(fringes))
        if B.name == "torch.compile":
            s = xp.view_as_real(spectra)
            s = s * response((s[..., 0] ** 2 + s[..., 1] ** 2).sqrt(), alpha)[..., None]
            patches = xp.view_as_real(B.fft.ifft2(xp.view_as_complex(s), norm="forward"))
            return xp.view_as_complex(join(patches * (taper[..., None] / 1024)))
        spectra *= response(abs(spectra), alpha)
        if B.traced:
            return join(B.fft.ifft2(spectra) * taper)
        patches = B.fft.ifft2(spectra, norm="forward")
        patches *= taper / 1024
        return join(patches)

    first = B.zeros((h, w), "complex64")
    return first, B.jit(step), lambda z: z.real + z.imag, fringes, alpha, taper


def census_stereo(B: Library, h: int, w: int, shifts: int) -> Program:
    xp = B.xp

    def grey(at: Array) -> Array:
        return xp.floor((scramble(at) + 1) * 128)

    left = formula(B, (h, w), "uint8", lambda i, j: grey(i * w + j))
    right = formula(
        B,
        (h, w),
        "uint8",
        lambda i, j: grey(i * w + j + xp.floor((i + 0.5) * (shifts / h) + 0.001)),
    )
    ones = B.array(np.ones(7, "float32"))

    def census(image: Array) -> Array:
        padded = B.pad(image, ((2, 2), (2, 2)), "edge")
        return total(
            B.cast(padded[k // 5 : k // 5 + h, k % 5 : k % 5 + w] < image, "int32") << k
            for k in range(25)
            if k != 12
        )

    def count_ones(x: Array) -> Array:
        if hasattr(xp, "bitwise_count"):
            return xp.bitwise_count(x)
        x = x - ((x >> 1) & 0x55555555)
        x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
        x = (x + (x >> 4)) & 0x0F0F0F0F
        return (x * 0x01010101) >> 24

    def step(_: State, left: Array, right: Array, ones: Array) -> State:
        code, other = census(left), census(right)
        if B.name in TORCH:
            other = xp.cat([other[:, :1].expand(h, shifts - 1), other], 1)
            cost = count_ones(other.unfold(1, w, 1).permute(1, 0, 2).contiguous() ^ code).float()
            cost = B.F.avg_pool2d(cost, (7, 1), 1, (3, 0), divisor_override=1)
            cost = B.F.avg_pool2d(cost, (1, 7), 1, (0, 3), divisor_override=1)
            return shifts - 1 - cost.argmin(0).int()
        other = B.pad(other, ((0, 0), (shifts - 1, 0)), "edge")
        if B.traced:
            lax = B.jax.lax
            moved = B.jax.vmap(lambda d: lax.dynamic_slice_in_dim(other, d, w, 1))(
                xp.arange(shifts)
            )
            cost = count_ones(moved ^ code).astype("int16")
            for window in (1, 7, 1), (1, 1, 7):
                cost = lax.reduce_window(cost, np.int16(0), lax.add, window, (1, 1, 1), "SAME")
        else:
            a, b = other.strides
            cost = count_ones(
                xp.lib.stride_tricks.as_strided(other, (shifts, h, w), (b, a, b)) ^ code
            )
            for axis in 1, 2:
                cost = B.ndi.correlate1d(cost, ones, axis=axis, output=np.int16, mode="constant")
        return shifts - 1 - cost.argmin(0).astype("int32")

    return B.zeros((h, w), "int32"), B.jit(step), lambda d: B.f32(d), left, right, ones
